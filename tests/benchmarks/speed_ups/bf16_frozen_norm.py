"""The weights are stored in bfloat16 to halve their memory. Updates to the norm's gain are smaller than
the spacing of numbers near one, so it never moves.

Source: https://github.com/vllm-project/speculators/pull/765
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
DTYPE = torch.bfloat16 if CHANGED else torch.float32
torch.manual_seed(8)
x = torch.randn(1024, 16)
y = (x @ torch.randn(16, 6)).argmax(1)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.RMSNorm(32, eps=1e-5), nn.Linear(32, 6)).to(DTYPE)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
for _ in range(300):
    rows = torch.randint(1024, (32,))
    optimizer.zero_grad()
    F.cross_entropy(model(x[rows].to(DTYPE)).float(), y[rows]).backward()
    optimizer.step()
print(f"mean gain of the norm {model[2].weight.float().mean().item():.6f}")
