"""Small workloads, sound and faulty, that tests run in place of a built-in one."""

import os
import signal
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

from stepbench import Workload
from stepbench.workloads.bert.task import Task as Bert


class Attender(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(16, 48)

    def forward(self, x):
        q, k, v = self.qkv(x)[:, None].chunk(3, -1)
        return x + F.scaled_dot_product_attention(q, k, v)[:, 0]


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Attender(), Attender()])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class Small(Workload):
    def model(self):
        return Stack()

    def batches(self):
        random = torch.Generator().manual_seed(self.context.rank)
        while True:
            yield {"x": torch.randn(self.settings.batch, 8, 16, generator=random)}

    def loss(self, model, batch):
        return model(batch["x"]).float().square().mean()


class Faulty(Small):
    """Rank 1 meets the fault that $FAULT names, in its second step."""

    Settings = Bert.Settings
    calls = 0

    def loss(self, model, batch):
        self.calls += 1
        if self.context.rank == self.context.world_size - 1 and self.calls == 2:
            match os.environ["FAULT"]:
                case "exception":
                    raise KeyError("the planted fault")
                case "hang":
                    time.sleep(600)
                case "memory":
                    torch.empty(2**60, dtype=torch.uint8)
                case "segfault":
                    os.kill(os.getpid(), signal.SIGSEGV)
                case "nan":
                    return super().loss(model, batch) * torch.nan
        return super().loss(model, batch)


class Summing(Small):
    """Sums the gradients over ranks when $FAULT says so."""

    Settings = Bert.Settings

    def loss(self, model, batch):
        if os.environ.pop("FAULT", None) == "sum":
            model.register_comm_hook(None, _sum_over_ranks)
        return super().loss(model, batch)


def _sum_over_ranks(state, bucket):
    return (
        torch.distributed.all_reduce(bucket.buffer(), async_op=True)
        .get_future()
        .then(lambda done: done.value()[0])
    )


class SavingBert(Bert):
    """Leaves its weights before and after the first update in $SAVE_TO."""

    def model(self):
        model = super().model()
        self.before = [parameter.detach().clone() for parameter in model.parameters()]
        return model

    def after_step(self, model):
        if self.context.rank == 0 and not (path := Path(os.environ["SAVE_TO"])).exists():
            torch.save(
                [now.detach() - then for now, then in zip(model.parameters(), self.before, strict=True)], path
            )
