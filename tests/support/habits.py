"""A user's class with a choice of habits that keep memory, and two switches that claim to act."""

import torch
import torch.nn.functional as F

from stepbench import Switch, Workload

MIB = 2**18
"""In floats."""


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Conv1d(32, 32, 3, padding=1)

    def forward(self, x):
        x = self.layer(x)
        # With dropout a CPU has only the `math` kernel.
        return F.scaled_dot_product_attention(x[None], x[None], x[None], dropout_p=0.1)[0]


class Net(Workload):
    class Settings(Workload.Settings):
        habit: str = ""
        idle: bool = Switch(False)
        doubles: bool = Switch(False)

    def model(self):
        self.kept = []
        return torch.nn.Sequential(Block())

    def optimizer(self, model):
        return torch.optim.AdamW(model.parameters(), fused=True) if self.settings.habit == "fuses" else None

    def batches(self):
        for step in range(10**6):
            x = torch.randn(self.settings.batch, 32, 64 + 8 * step * (self.settings.habit == "longer"))
            self.kept += [x.repeat(4, 1, 1)] * (self.settings.habit == "keeps batches")
            yield {"x": x}

    def loss(self, model, batch):
        output, habit = model(batch["x"]), self.settings.habit
        if habit == "keeps outputs" or (habit == "fills a cache" and len(self.kept) < 12):
            self.kept.append(torch.ones(MIB))
        elif habit == "keeps graphs":
            self.kept.append(model(batch["x"]).mean())
        elif habit == "makes cycles":
            (cycle := [torch.ones(MIB)]).append(cycle)
        return (2 * output if self.settings.doubles else output).square().mean()

    def work(self, batch):
        return {"flops": 1}

    def evidence(self, model, batch):
        return {name: (True, "it is on") for name in ("idle", "doubles") if getattr(self.settings, name)}
