"""Weights are stored flat, as a sharding wrapper stores them. The rule that spares vectors from weight
decay now spares everything.

Source: https://github.com/mlfoundations/open_clip/pull/358
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(9)
x = torch.randn(512, 12)
y = (x @ torch.randn(12, 4)).argmax(1)


class FlatLinear(nn.Module):
    def __init__(self, linear):
        super().__init__()
        self.weight, self.bias = nn.Parameter(linear.weight.detach().flatten()), linear.bias

    def forward(self, h):
        return F.linear(h, self.weight.view(len(self.bias), -1), self.bias)


model = nn.Sequential(nn.Linear(12, 32), nn.GELU(), nn.Linear(32, 4))
if CHANGED:
    model[0], model[2] = FlatLinear(model[0]), FlatLinear(model[2])
matrices = [p for p in model.parameters() if p.ndim > 1]
vectors = [p for p in model.parameters() if p.ndim <= 1]
groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
optimizer = torch.optim.AdamW(groups, lr=3e-3)
for rows in torch.randint(512, (300, 32)):
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows]), y[rows]).backward()
    optimizer.step()
print(f"weight norm {nn.utils.parameters_to_vector(model.parameters()).norm().item():.6f}")
