"""Writing the best checkpoint is taken off the training step (a queue stands in for the slow writer
thread). The queue holds live tensors, so later weights are saved in place of the best ones.

Source: https://github.com/Lightning-AI/pytorch-lightning/pull/21079
"""

import sys
import tempfile

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(11)
x = torch.randn(384, 12)
y = x[:, :1] + 0.7 * torch.randn(384, 1)
model = nn.Sequential(nn.Linear(12, 64), nn.ReLU(), nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
best, pending = float("inf"), []
with tempfile.TemporaryDirectory() as folder:
    path = f"{folder}/best.pt"
    for step, rows in enumerate(torch.randint(128, (300, 32)), start=1):
        optimizer.zero_grad()
        F.mse_loss(model(x[rows]), y[rows]).backward()
        optimizer.step()
        if step % 20 == 0:
            with torch.no_grad():
                score = F.mse_loss(model(x[128:]), y[128:]).item()
            if score < best:
                best = score
                pending.append(model.state_dict())
        while pending and (not CHANGED or step % 100 == 0):
            torch.save(pending.pop(0), path)
    model.load_state_dict(torch.load(path))
print(f"validation loss of the shipped model {F.mse_loss(model(x[128:]), y[128:]).item():.6f}")
