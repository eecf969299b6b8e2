"""Hands a point's own batches to its trainer, and notes what decides whether two splits can be compared."""

import copy
import pickle
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from stepbench.training import contract
from stepbench.training.trainer import Trainer
from stepbench.training.workload import Batch, Workload
from stepbench.worker.parity.sketch import BINS, histogram
from stepbench.worker.parity.stand_ins import HALVES

TENSORS = 8
_States = tuple[Any, Any, list[Tensor]]


class Feed(Iterator[Batch]):
    def __init__(self, trainer: Trainer, widens: bool) -> None:
        self.loss_draws = False
        self._trainer, self._source, self._widens = trainer, trainer.batches, widens
        self._may_repeat = trainer.loss_scale.scaler.is_enabled()
        self._kept: list[Batch] = []
        self._again: list[Batch] = []
        self._rows = np.zeros((TENSORS, BINS))
        self._generators: bytes | None = None
        self._loaders = _global_generators(trainer.device)
        """The loader's own random state. Seeding each step anew would change a batch that is drawn ahead."""

    def __next__(self) -> Batch:
        self._look_for_draws()
        if self._again:
            return copy.deepcopy(self._again.pop(0))
        ours = _global_generators(device := self._trainer.device)
        _set_global_generators(self._loaders, device)
        batch = next(self._source)
        self._loaders = _global_generators(device)
        _set_global_generators(ours, device)
        self._rows += histograms(self._trainer.workload, batch)
        if self._widens:
            batch = tree_map_only(Tensor, lambda x: x.float() if x.dtype in HALVES else x, dict(batch))
        if self._may_repeat:
            self._kept.append(copy.deepcopy(batch))  # a loader may fill the same tensors again
        self._generators = self._state()
        return batch

    def rewind(self) -> None:
        """Makes the step's micro-batches come once more."""
        self._again, self._generators = list(self._kept), None

    def end_step(self) -> NDArray[Any]:
        """Gives histograms [TENSORS, BINS], which add up over micro-batches and ranks. Padding is one bin."""
        self._look_for_draws()
        rows, self._rows, self._kept = self._rows, np.zeros_like(self._rows), []
        return rows

    def _look_for_draws(self) -> None:
        self.loss_draws |= self._generators is not None and self._generators != self._state()
        self._generators = None

    def _state(self) -> bytes:
        trainer = self._trainer
        held = [*vars(trainer.workload).values(), *vars(trainer.model).values()]
        python, numpy, states = _global_generators(trainer.device)
        states += [each.get_state() for each in held if isinstance(each, torch.Generator)]
        others = [each for each in held if isinstance(each, np.random.Generator | random.Random)]
        return pickle.dumps([[each.numpy() for each in states], others, python, numpy])


def histograms(workload: Workload, batch: Batch) -> NDArray[np.int64]:
    samples, found = contract.work(workload, batch)["samples"], np.zeros((TENSORS, BINS), np.int64)
    leaves = tree_leaves([batch[name] for name in sorted(batch, key=str)])
    tensors = [each for each in leaves if isinstance(each, Tensor) and each.ndim and each.numel()]
    # Others, such as indices into the flattened batch, are bound to differ between two splits.
    by_row = [each for each in tensors if len(each) == samples]
    for place, tensor in enumerate(by_row or tensors):
        found[place % TENSORS] += histogram(tensor).numpy()
    return found


def _global_generators(device: torch.device) -> _States:
    on_device = [] if device.type == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return random.getstate(), np.random.get_state(), [torch.get_rng_state(), *on_device]


def _set_global_generators(states: _States, device: torch.device) -> None:
    python, numpy, (on_host, *on_device) = states
    random.setstate(python)
    np.random.set_state(numpy)
    torch.set_rng_state(on_host)
    for state in on_device:
        torch.get_device_module(device).set_rng_state(state, device)
