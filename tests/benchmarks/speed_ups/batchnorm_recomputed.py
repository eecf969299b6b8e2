"""A block with batch normalisation is checkpointed to save memory. The recomputation updates its running
statistics a second time, which changes the shipped model.

Source: https://github.com/pytorch/pytorch/issues/96136
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(4)
x = torch.randn(512, 3, 6, 6) + torch.randn(512, 3, 1, 1)
y = x.mean((2, 3)).argmax(1)
features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
model = nn.Sequential(features, head)
optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
loader = DataLoader(TensorDataset(x, y), batch_size=8, shuffle=True)
for _ in range(3):
    for images, labels in loader:
        hidden = checkpoint(features, images, use_reentrant=False) if CHANGED else features(images)
        optimizer.zero_grad()
        F.cross_entropy(head(hidden), labels).backward()
        optimizer.step()
model.eval()
print(f"evaluation loss {F.cross_entropy(model(x), y).item():.6f}")
