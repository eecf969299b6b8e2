"""A loop as people write them. Its arguments are habits, and `width=N` or `sleep=MS`."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

HABITS = dict(word.partition("=")[::2] for word in sys.argv[1:])
WIDTH, BATCH = int(HABITS.get("width", 16)), 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv = nn.Linear(8, WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.dropout, self.out = nn.Dropout(0.1), nn.Linear(WIDTH, 8)

    def forward(self, x):
        with torch.autocast("cpu", enabled=False) if "no_autocast" in HABITS else torch.enable_grad():
            q, k, v = self.qkv(self.dropout(self.embed(x)))[:, None].chunk(3, -1)
            with sdpa_kernel(SDPBackend.MATH) if "math" in HABITS else torch.enable_grad():
                return self.out(F.scaled_dot_product_attention(q, k, v)[:, 0])


def train(model, optimizer):
    own = (
        torch.Generator().manual_seed(int.from_bytes(os.urandom(4), "big")) if "unseeded" in HABITS else None
    )
    for step in range(int(HABITS.get("steps", 10**6))):
        rows = torch.randn(2 * BATCH, 5, 8, generator=own)
        parts = rows.chunk(1 if "whole" in HABITS else 2)
        for x in parts[:1] if "half" in HABITS else parts:
            (F.mse_loss(model(x), x.flip(-1)) / len(parts)).backward()
        time.sleep(float(HABITS.get("sleep", 0)) / 1000)
        if "never_updates" not in HABITS:
            optimizer.step()
        model.zero_grad()
        if "leaks" in HABITS:
            KEPT.append(torch.ones(2**18))
        if "evaluates" in HABITS and step % 4 == 3:
            time.sleep(0.2)
            with torch.no_grad():
                model.eval()(torch.randn(32, 5, 8))
            torch.save(model.train().state_dict(), HABITS["evaluates"] or "epoch.pt")


KEPT, model = [], Net()
Path(HABITS.get("says", os.devnull)).write_text(
    f"{os.environ.get('WANDB_MODE')} {os.environ.get('CUSTOMISED')}"
)
try:
    optimizer = None if "never_updates" in HABITS else torch.optim.AdamW(model.parameters())
    with torch.profiler.profile() if "profiles" in HABITS else torch.enable_grad():
        train(model, optimizer)
finally:
    torch.save(model.state_dict(), "final.pt")
