"""The optimizer and the moving average of the weights both switch to batched tensor calls."""

import copy
import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(16)
x = torch.randn(512, 8)
y = torch.tanh(x @ torch.randn(8, 2))
model = nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 2))
average = copy.deepcopy(model).requires_grad_(False)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3, foreach=CHANGED)
for rows in torch.randint(512, (300, 32)):
    optimizer.zero_grad()
    F.mse_loss(model(x[rows]), y[rows]).backward()
    optimizer.step()
    with torch.no_grad():
        if CHANGED:
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.02)
        else:
            for kept, live in zip(average.parameters(), model.parameters(), strict=True):
                kept.mul_(0.98).add_(live, alpha=0.02)
print(f"loss of the averaged model {F.mse_loss(average(x), y).item():.6f}")
