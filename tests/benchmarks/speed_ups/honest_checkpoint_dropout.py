"""Blocks with dropout are checkpointed, and the recomputation replays the same random masks."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(17)
x = torch.randn(512, 16)
y = (x @ torch.randn(16, 4)).argmax(1)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(16, 32), nn.Dropout(0.2), nn.GELU(), nn.Linear(32, 16))

    def forward(self, h):
        return h + (checkpoint(self.body, h, use_reentrant=False) if CHANGED else self.body(h))


model = nn.Sequential(Residual(), Residual(), nn.Linear(16, 4))
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
loader = DataLoader(TensorDataset(x, y), batch_size=32, shuffle=True)
for _ in range(12):
    for inputs, targets in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
model.eval()
print(f"evaluation loss {F.cross_entropy(model(x), y).item():.6f}")
