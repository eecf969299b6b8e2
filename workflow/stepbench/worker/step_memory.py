"""Counts the tensors of a step on a CPU, where the process's size hides what a change saves."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from stepbench.worker.shards import local


class LastingTensors:
    """Follows the weights, gradients and optimiser's state through a step, and keeps none of them alive."""

    def __init__(self, weights: Iterable[Tensor], optimizers: Iterable[torch.optim.Optimizer]) -> None:
        weights = list(weights)
        states = (each for one in optimizers for state in one.state.values() for each in state.values())
        values = (*weights, *(each.grad for each in weights), *states)
        tensors = (local(each) for each in values if isinstance(each, Tensor))
        storages = (each.untyped_storage() for each in tensors if each.layout == torch.strided)
        self._bytes = {StorageWeakRef(each): each.nbytes() for each in storages}

    def surviving_bytes(self) -> int:
        """Leaves out those that the step has replaced, since it has allocated their successors itself."""
        return sum(size for storage, size in self._bytes.items() if not storage.expired())
