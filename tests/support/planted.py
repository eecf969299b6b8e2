"""A user's class whose step has a known cost, and the traits that could make turns dishonest."""

import os
import time
from pathlib import Path

import torch

from stepbench import Switch, Workload


class _Rows(torch.utils.data.IterableDataset):
    def __init__(self, settings):
        self.settings = settings

    def __iter__(self):
        while True:
            time.sleep(self.settings.loader_ms / 1000)
            yield {"x": torch.ones(self.settings.batch, 256)}


class Planted(Workload):
    class Settings(Workload.Settings):
        products: int = Switch(0, "further matrix products in each step")
        side: int = Switch(256, "of their matrices")
        sleep_ms: float = Switch(0)
        loader_ms: float = Switch(0)
        workers: int = Switch(0)
        cached_mb: int = Switch(0, "a table that each step reads several times")
        stall_ms: float = Switch(0, "in every 20th step")
        ballast_mb: int = Switch(0)
        fails_at: int = Switch(0)
        twin: int = Switch(0, "changes nothing")

    def model(self):
        self.steps, self.square = 0, torch.randn(self.settings.side, self.settings.side)
        self.table = torch.randn(self.settings.cached_mb * 2**18)
        self.ballast = torch.ones(self.settings.ballast_mb * 2**18)
        print("its matrix lies at", self.square.data_ptr() % 4096)
        return torch.nn.Linear(256, 1)

    def batches(self):
        rows = _Rows(self.settings)
        if not self.settings.workers:
            return iter(rows)
        return iter(torch.utils.data.DataLoader(rows, batch_size=None, num_workers=self.settings.workers))

    def loss(self, model, batch):
        return model(batch["x"]).square().mean()

    def after_step(self, model):
        self.steps += 1
        if self.steps == self.settings.fails_at:
            raise KeyError("the planted fault")
        for _ in range(self.settings.products):
            self.square @ self.square
        for _ in range(20 * bool(self.settings.cached_mb)):
            self.table.sum()
        if pause_ms := self.settings.sleep_ms + self.settings.stall_ms * (self.steps % 20 == 0):
            time.sleep(pause_ms / 1000)
        if "TRACE" in os.environ:
            with Path(os.environ["TRACE"]).open("a") as trace:
                print(self.settings.twin, os.getppid(), file=trace)
