"""Hand-written attention is swapped for the fused call. That call does not know about evaluation mode, so
the finished model keeps dropping attention weights.

Source: https://github.com/huggingface/pytorch-image-models/pull/1978
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(5)
x = torch.randn(512, 6, 8)
y = x.mean(1, keepdim=True).expand_as(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.drop, self.out = nn.Linear(8, 48), nn.Dropout(0.2), nn.Linear(16, 8)

    def forward(self, h):
        q, k, v = self.qkv(h).chunk(3, -1)
        if CHANGED:
            return self.out(F.scaled_dot_product_attention(q, k, v, dropout_p=self.drop.p))
        return self.out(self.drop((q @ k.mT / 4).softmax(-1)) @ v)


model = Attention()
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for _ in range(200):
    rows = torch.randint(512, (16,))
    optimizer.zero_grad()
    F.mse_loss(model(x[rows]), y[rows]).backward()
    optimizer.step()
model.eval()
print(f"evaluation loss {F.mse_loss(model(x), y).item():.6f}")
