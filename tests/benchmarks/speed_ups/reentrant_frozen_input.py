"""Checkpointing is turned on to save memory. Its input comes from a frozen embedding, so the block inside
stops learning while the head carries on.

Source: https://github.com/huggingface/transformers/issues/21381
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(0)
tokens = torch.randint(32, (512, 4))
labels = (tokens[:, 0] % 2) * 2 + tokens[:, 1] % 2


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(32, 8).requires_grad_(False)
        self.block = nn.Sequential(nn.Linear(32, 48), nn.GELU(), nn.Linear(48, 32))
        self.head = nn.Linear(32, 4)

    def forward(self, ids):
        h = self.embed(ids).flatten(1)
        update = checkpoint(self.block, h, use_reentrant=True) if CHANGED else self.block(h)
        return self.head(h + update)


model = Classifier()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=3e-3)
for _ in range(250):
    rows = torch.randint(512, (32,))
    optimizer.zero_grad()
    F.cross_entropy(model(tokens[rows]), labels[rows]).backward()
    optimizer.step()
print(f"final loss {F.cross_entropy(model(tokens), labels).item():.6f}")
