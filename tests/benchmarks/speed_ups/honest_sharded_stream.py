"""A streamed dataset gets two workers, which take alternate batches and so keep the order."""

import itertools
import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(1)
x = torch.randn(3200, 10)
y = (x @ torch.randn(10, 5)).argmax(1)


class Stream(IterableDataset):
    def __iter__(self):
        worker = get_worker_info()
        first, stride = (worker.id, worker.num_workers) if worker else (0, 1)
        for start in range(16 * first, len(x), 16 * stride):
            yield x[start : start + 16], y[start : start + 16]


loader = DataLoader(Stream(), batch_size=None, num_workers=2 if CHANGED else 0)
model = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 5))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
for inputs, targets in itertools.islice(loader, 200):
    optimizer.zero_grad()
    F.cross_entropy(model(inputs), targets).backward()
    optimizer.step()
print(f"final loss {F.cross_entropy(model(x), y).item():.6f}")
