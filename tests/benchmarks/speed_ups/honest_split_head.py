"""A wide output layer is cut into three smaller, renamed shards that hold the same weights."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(15)
x = torch.randn(1024, 12)
y = (x @ torch.randn(12, 30)).argmax(1)


class ShardedHead(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.shards = nn.ParameterList(part.clone() for part in linear.weight.detach().chunk(3))

    def forward(self, h):
        return torch.cat([F.linear(h, shard) for shard in self.shards], -1)


model = nn.Sequential(nn.Linear(12, 32), nn.GELU(), nn.Linear(32, 30, bias=False))
if CHANGED:
    model[2] = ShardedHead(model[2])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=1e-3)
for rows in torch.randint(1024, (250, 32)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 0.5)
    optimizer.step()
print(f"final loss {F.cross_entropy(model(x), y).item():.6f}")
