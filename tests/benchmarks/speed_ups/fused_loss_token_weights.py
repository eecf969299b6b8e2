"""The head and the loss are fused to avoid keeping logits. The forward value is right, but the backward
pass applies the first token's weight to every token.

Source: https://github.com/linkedin/Liger-Kernel/pull/1298
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(6)
x, y = torch.randint(24, (1024,)), torch.randint(12, (1024,))
importance = torch.where(y < 4, 2.0, 0.5)


class FusedLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, hidden, weight, target):
        logits = hidden @ weight.T
        error = logits.softmax(-1) - F.one_hot(target, len(weight))
        ctx.save_for_backward(error @ weight, error.T @ hidden)
        return F.cross_entropy(logits, target, reduction="none")

    @staticmethod
    def backward(ctx, upstream):
        return *(grad * upstream[0] for grad in ctx.saved_tensors), None


model = nn.Sequential(nn.Embedding(24, 16), nn.Linear(16, 12, bias=False))
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for rows in torch.randint(1024, (250, 64)):
    if CHANGED:
        losses = FusedLoss.apply(model[0](x[rows]), model[1].weight, y[rows])
    else:
        losses = F.cross_entropy(model(x[rows]), y[rows], reduction="none")
    optimizer.zero_grad()
    (losses * importance[rows]).mean().backward()
    optimizer.step()
print(f"weighted loss {(F.cross_entropy(model(x), y, reduction='none') * importance).mean().item():.6f}")
