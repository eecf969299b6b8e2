"""Sets the weights that each step of a parity pass starts from.

Rounding errors grow chaotically along a run. So after every update the weights are set to values that depend
only on the initial ones and on the step's number, while the optimiser, the data and the workload go on.
"""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from stepbench.worker.sketch import Signs, drawn, put, whole

GAIN = 1.0
"""A layer's output should have at least this share of its input's spread."""
SWAY = 0.05
"""Each weight moves by this share from step to step, so that a stale copy of it shows."""
LAST_BITS = 2.0**-22


class Anchors:
    def __init__(self, named: Mapping[str, Tensor], device: torch.device, jitters: bool) -> None:
        """`jitters` moves every weight in its last bits, after which each operation rounds another way."""
        self._parameters, self._jitters = list(named.values()), jitters
        self._signs = Signs(max(each.numel() for each in self._parameters), device)
        # They are kept on the host, so that the device holds no more than in a timed run.
        self.bases = [_raised(name, parameter) for name, parameter in named.items()]
        self._masters: dict[int, list[str]] = {}
        """Gives the state keys of each parameter's master copies. `_foreign` has copies stepped instead."""
        self._foreign: dict[int, list[Tensor]] = {}

    def jitter(self) -> None:
        """Moves the initial weights in their last bits too, if `jitters` is set."""
        for number, parameter in enumerate(self._parameters if self._jitters else []):
            put(parameter, self._swayed(whole(parameter.detach()), LAST_BITS, -number))

    @torch.no_grad()
    def restore(
        self, step: int, optimizer: torch.optim.Optimizer, only: Collection[int] | None = None
    ) -> None:
        """Resets the weights after that update, counted from 1. `only` has indexes among the weights."""
        # A weight that starts at zero may still be zero after the first.
        if step <= 2:
            self._find_masters(optimizer, only)
        for number in range(len(self.bases)) if only is None else only:
            parameter, key = self._parameters[number], step * len(self.bases) + number
            weights = self._swayed(self.bases[number].to(parameter.device), SWAY, key)
            if self._jitters:
                weights = self._swayed(weights, LAST_BITS, -number)
            masters = [optimizer.state[parameter][key] for key in self._masters[number]]
            for target in (parameter, *masters, *self._foreign[number]):
                put(target, weights)

    def _swayed(self, weights: Tensor, share: float, key: int) -> Tensor:
        signs = self._signs.take(weights.numel(), key).view(weights.shape).to(weights.device)
        return torch.addcmul(weights, weights, signs.to(weights.dtype), value=share)

    def _find_masters(self, optimizer: torch.optim.Optimizer, only: Collection[int] | None) -> None:
        """Finds the optimiser's own copies of the weights, which it would otherwise write back."""
        known = set(self._parameters)
        foreign = [each for group in optimizer.param_groups for each in group["params"] if each not in known]
        for number in range(len(self.bases)) if only is None else only:
            state = optimizer.state.get(parameter := self._parameters[number], {})
            self._masters[number] = [key for key, each in state.items() if _is_copy(each, parameter)]
            self._foreign[number] = [each for each in foreign if _is_copy(each, parameter)]


def _is_copy(other: object, parameter: Tensor) -> bool:
    """Says whether `other` equals the parameter, to within the rounding of bf16."""
    if not isinstance(other, Tensor) or other.shape != parameter.shape or other.is_sparse:
        return False
    ours, theirs = whole(parameter), whole(other).to(parameter.device)
    return bool((theirs - ours).norm() < 2**-7 * ours.norm())


def _raised(name: str, parameter: Tensor) -> Tensor:
    """Adds noise to small weights, which make attention uniform or, at zero, hide all layers behind them."""
    base = whole(parameter.detach()).to("cpu", torch.float32, copy=True)
    if base.ndim > 1:
        missing = GAIN**2 / base[0].numel() - float(base.square().mean(dtype=torch.float64))
    else:
        missing = 0 if base.any() else 0.02**2
    if missing > 0:
        even = drawn(2 * base.numel(), zlib.crc32(name.encode())).view(torch.int16).float()
        base.add_(even.add_(0.5).div_(2**15).erfinv_().view(base.shape), alpha=(2 * missing) ** 0.5)
    return base
