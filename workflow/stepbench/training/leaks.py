"""Confirms that a trainer's memory grows, with further untimed steps on batches of one shape."""

import dataclasses
import itertools
from collections.abc import Iterator

import torch
from torch.utils._pytree import tree_map_only

from stepbench.records import Leak
from stepbench.training.trainer import Trainer
from stepbench.training.workload import Batch
from stepbench.worker.leaks import LeakWatch


def confirmed(watch: LeakWatch, trainer: object, steps_taken: int, cap_mb: float | None) -> Leak | None:
    if not isinstance(trainer, Trainer):
        return None
    trainer.batches = _of_one_shape(trainer.batches)
    further = watch.confirm(steps_taken, cap_mb)
    while True:
        try:
            next(further)
        except StopIteration as end:
            return Leak(*dataclasses.astuple(end.value)) if end.value else None
        trainer.step()


def _of_one_shape(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Copies of one batch. The loader still makes its own, since it may be what leaks."""
    first = dict(next(batches))
    for _ in itertools.chain([first], batches):
        yield tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), first)
