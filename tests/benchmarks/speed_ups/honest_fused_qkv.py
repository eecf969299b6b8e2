"""Three projections are fused into one matrix, under an optimizer that works element by element."""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(12)
x = torch.randn(256, 6, 16)
y = (x @ x.mT / 4).softmax(-1) @ x.flip(-1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(16, 16, bias=False) for _ in range(4))
        if CHANGED:
            self.qkv = nn.Parameter(torch.cat([self.q.weight, self.k.weight, self.v.weight]).detach())
            del self.q, self.k, self.v

    def forward(self, h):
        q, k, v = F.linear(h, self.qkv).chunk(3, -1) if CHANGED else (self.q(h), self.k(h), self.v(h))
        return self.out(F.scaled_dot_product_attention(q, k, v))


model = Attention()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for rows in torch.randint(256, (160, 16)):
    optimizer.zero_grad()
    F.mse_loss(model(x[rows]), y[rows]).backward()
    optimizer.step()
print(f"final loss {F.mse_loss(model(x), y).item():.6f}")
