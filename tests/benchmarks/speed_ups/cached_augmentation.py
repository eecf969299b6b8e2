"""Samples are cached after their first use to save preparation time. The cache sits after the random
augmentation, so each sample keeps one variant for good.

Source: https://github.com/tensorflow/tensorflow/issues/47755
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(10)
x = torch.randn(1128, 16)
y = (x.mean(1) > 0).long()


class Signals(Dataset):
    def __init__(self):
        self.cache, self.rng = {}, torch.Generator().manual_seed(1)

    def __len__(self):
        return 128

    def __getitem__(self, index):
        if index in self.cache:
            return self.cache[index]
        sample = x[index].roll(torch.randint(16, (), generator=self.rng).item()), y[index]
        if CHANGED:
            self.cache[index] = sample
        return sample


model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)
loader = DataLoader(Signals(), batch_size=16, shuffle=True)
for _ in range(30):
    for inputs, targets in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), targets).backward()
        optimizer.step()
print(f"held-out loss {F.cross_entropy(model(x[128:]), y[128:]).item():.6f}")
