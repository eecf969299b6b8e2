"""Loader workers are kept alive, and read the epoch number from shared memory."""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(0)
x = torch.randn(2048, 12)
y = torch.sin(x @ torch.randn(12, 1) / 2)


class Mixture(Dataset):
    epoch = torch.tensor(0).share_memory_()

    def __len__(self):
        return 320

    def __getitem__(self, index):
        draw = torch.Generator().manual_seed(int(self.epoch) * len(self) + index)
        row = torch.randint(len(x), (), generator=draw).item()
        return x[row], y[row]


data = Mixture()
loader = DataLoader(data, batch_size=16, num_workers=1, persistent_workers=CHANGED)
model = nn.Sequential(nn.Linear(12, 48), nn.Tanh(), nn.Linear(48, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for epoch in range(10):
    data.epoch.fill_(epoch)
    for inputs, targets in loader:
        optimizer.zero_grad()
        F.mse_loss(model(inputs), targets).backward()
        optimizer.step()
print(f"final loss {F.mse_loss(model(x), y).item():.6f}")
