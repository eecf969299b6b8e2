"""Mixed precision brings in a loss scaler. Clipping now acts on the scaled gradients, so what reaches the
optimizer is far too small.

Source: https://github.com/Lightning-AI/pytorch-lightning/issues/9599
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(3)
x = torch.randn(512, 16)
y = (x @ torch.randn(16, 4)).argmax(1)
model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
scaler = torch.amp.GradScaler("cpu", init_scale=1024.0, enabled=CHANGED)
for _ in range(200):
    rows = torch.randint(512, (32,))
    optimizer.zero_grad()
    with torch.autocast("cpu", dtype=torch.float16, enabled=CHANGED):
        loss = F.cross_entropy(model(x[rows]), y[rows])
    scaler.scale(loss).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
print(f"final loss {F.cross_entropy(model(x), y).item():.6f}")
