"""Each batch is split in two to save memory. The scheduler ticks on every half, so the rate decays twice
as fast as planned.

Source: https://github.com/starVLA/starVLA/pull/210
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
ACCUMULATE, STEPS = 2 if CHANGED else 1, 240
torch.manual_seed(2)
x = torch.randn(1024, 8)
y = x[:, :2] * x[:, 2:4]
model = nn.Sequential(nn.Linear(8, 48), nn.SiLU(), nn.Linear(48, 2))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.05, total_iters=STEPS)
for _ in range(STEPS):
    for micro, rows in enumerate(torch.randint(1024, (32,)).chunk(ACCUMULATE), start=1):
        (F.mse_loss(model(x[rows]), y[rows]) / ACCUMULATE).backward()
        if micro == ACCUMULATE:
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()
print(f"final loss {F.mse_loss(model(x), y).item():.6f}")
