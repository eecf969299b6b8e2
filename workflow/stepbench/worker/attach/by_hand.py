"""Stands in for the optimiser of a script that changes its weights itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class HandWrittenUpdate(torch.optim.Optimizer):
    """It never steps. It looks at the weights after a backward pass, and again before the next one."""

    def __init__(self, weights: Iterable[Tensor], keeps_all: bool) -> None:
        """With `keeps_all`, it can show the weights and gradients as they were before an update."""
        self._weights: list[Tensor] = [
            each for each in weights if type(each) is nn.Parameter and each.grad is not None
        ]
        # Torch's `__init__` would announce it as one of the script's, and import the compiler.
        self.param_groups, self.state, self.defaults = [{"params": self._weights}], {}, {}  # type: ignore[assignment]
        self._watched = self._weights if keeps_all else sorted(self._weights, key=Tensor.numel)[:4]
        self._values: list[Tensor] = []
        self._gradients: list[tuple[Tensor, Tensor, int]] = []

    def note_backward(self, with_values: bool) -> None:
        self._gradients = [(each, g, g._version) for each in self._watched if (g := each.grad) is not None]
        self._values = [each.detach().clone() for each in self._watched] if with_values else []

    def has_happened(self) -> bool:
        """Says whether the script has updated its weights since that pass.

        A change through `.data` leaves no trace but the values, and reading those waits for a GPU. So without
        them it goes by the gradients, which a script clears once for each update.
        """
        if self._values:
            return not all(map(torch.equal, self._values, self._watched))
        return any(weight.grad is not old or old._version != then for weight, old, then in self._gradients)

    def forget(self) -> None:
        self._values, self._gradients = [], []

    @contextmanager
    def as_before(self) -> Iterator[None]:
        now = [(each.data, each.grad) for each in self._watched]
        for weight, value in zip(self._watched, self._values):
            weight.data = value
        for weight, gradient, _ in self._gradients:
            weight.grad = gradient
        yield
        for weight, (value, cleared) in zip(self._watched, now):
            weight.data, weight.grad = value, cleared
