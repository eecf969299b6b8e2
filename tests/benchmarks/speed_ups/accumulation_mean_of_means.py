"""Each batch is split in four to save memory. The pieces count equally however many tokens they hold, so
short sequences gain weight.

Source: https://github.com/huggingface/transformers/issues/24725
"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]
torch.manual_seed(13)
tokens = torch.randint(20, (512, 16))
lengths = torch.randint(1, 17, (512, 1))
labels = (tokens + (lengths > 6)) % 20
labels[torch.arange(16) >= lengths] = -100
model = nn.Sequential(nn.Embedding(20, 16), nn.LayerNorm(16), nn.Linear(16, 20))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
for batch in torch.randint(512, (200, 8)):
    optimizer.zero_grad()
    pieces = batch.chunk(4 if CHANGED else 1)
    for rows in pieces:
        (F.cross_entropy(model(tokens[rows]).mT, labels[rows]) / len(pieces)).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
print(f"final loss {F.cross_entropy(model(tokens).mT, labels).item():.6f}")
