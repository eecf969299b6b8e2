"""A class whose step is bound by what `by` says."""

import time

import torch

from stepbench import Workload


class Bounded(Workload):
    class Settings(Workload.Settings):
        by: str = ""

    def model(self):
        self.square, self.long = torch.randn(512, 512), torch.randn(2**22)
        return torch.nn.Linear(8, 1)

    def batches(self):
        while True:
            time.sleep(0.1 * (self.settings.by == "loader"))
            yield {"x": torch.ones(self.settings.batch, 8)}

    def loss(self, model, batch):
        x, by = batch["x"], self.settings.by
        # So many that the pauses of a busy host fall evenly on the operators and on the gaps between them.
        for _ in range(20_000 * (by == "launches")):
            x = x.neg()
        for _ in range(10 * (by == "matrix products")):
            self.square @ self.square
        for _ in range(50 * (by == "memory traffic")):
            self.long.neg_()
        for _ in range(5 * (by == "communication")):
            torch.distributed.all_reduce(self.long, torch.distributed.ReduceOp.MAX)
        time.sleep(0.1 * (by == "a sleep"))
        return model(x).square().mean()
