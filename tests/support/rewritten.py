"""A user's class with attention, batch norm and a moving average. `how` writes it in other ways."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from stepbench import Switch, Workload

WIDTH = 8


class Net(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how
        self.norm = nn.BatchNorm1d(5, momentum=0 if "frozen" in how else 0.1)
        self.add_module("head" if "renamed" in how else "out", nn.Linear(WIDTH, WIDTH))
        parts = [nn.Linear(WIDTH, WIDTH) for _ in range(3)]
        if "fused" not in how:
            self.q, self.k, self.v = parts
            return
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        for name in () if "afresh" in how else ("weight", "bias"):
            joined = torch.stack([getattr(each, name) for each in parts], int("interleaved" in how))
            setattr(self.qkv, name, nn.Parameter(joined.flatten(0, 1)))

    def forward(self, x):
        x = self.norm(x)
        if "fused" not in self.how:
            q, k, v = self.q(x), self.k(x), self.v(x)
        elif "interleaved" in self.how:
            q, k, v = self.qkv(x).unflatten(-1, (-1, 3)).unbind(-1)
        else:
            q, k, v = self.qkv(x).chunk(3, -1)
        if "reversed" in self.how:
            q, v = v, q
        x = F.scaled_dot_product_attention(q, k, v, is_causal="unmasked" not in self.how)
        x = checkpoint(F.dropout, x, 0.2, use_reentrant=False, preserve_rng_state="masks" not in self.how)
        return (self.head if "renamed" in self.how else self.out)(-x if "negated" in self.how else x)


class Rewritten(Workload):
    class Settings(Workload.Settings):
        how: str = Switch("")

    def model(self):
        model = Net(self.settings.how)
        self.average = copy.deepcopy(model)
        return model

    def batches(self):
        rows = torch.Generator().manual_seed(0)
        while True:
            yield {"x": torch.randn(self.settings.batch, 5, WIDTH, generator=rows)}

    def loss(self, model, batch):
        return (model(batch["x"]) - batch["x"]).square().mean()

    @torch.no_grad()
    def after_step(self, model):
        weight = {"still": 0, "hurried": 0.3}.get(self.settings.how, 0.1)
        for average, own in zip(self.average.parameters(), model.parameters(), strict=True):
            average.lerp_(own, weight)
