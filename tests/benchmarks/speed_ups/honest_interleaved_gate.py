"""The two input projections of a gated layer become one, with their rows interleaved."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(14)
x = torch.randn(512, 10)
y = x[:, :3] * x[:, 3:6]


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(10, 24), nn.Linear(10, 24), nn.Linear(24, 3)
        if CHANGED:
            self.w_in = nn.Parameter(torch.stack([self.gate.weight, self.up.weight], 1).flatten(0, 1))
            self.b_in = nn.Parameter(torch.stack([self.gate.bias, self.up.bias], 1).flatten())
            del self.gate, self.up

    def forward(self, h):
        if CHANGED:
            both = F.linear(h, self.w_in, self.b_in)
            return self.down(F.silu(both[:, 0::2]) * both[:, 1::2])
        return self.down(F.silu(self.gate(h)) * self.up(h))


model = Gated()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for rows in torch.randint(512, (250, 32)):
    optimizer.zero_grad()
    F.mse_loss(model(x[rows]), y[rows]).backward()
    optimizer.step()
print(f"final loss {F.mse_loss(model(x), y).item():.6f}")
