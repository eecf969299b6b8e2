"""Sets the weights that each step of an anchored parity pass starts from.

Rounding errors grow chaotically along a run. So after every update the weights are set to values that depend
only on the initial ones and on the step's number, while the optimiser, the data and the workload go on.
"""

from __future__ import annotations

from collections.abc import Collection

import torch
from torch import Tensor

from stepbench.errors import Unsupported
from stepbench.worker import memory, ranks
from stepbench.worker.parity.rows import Layout, as_rows, chunks, put_rows
from stepbench.worker.parity.sketch import normal_noise, signs
from stepbench.worker.shards import local

GAIN = 1.0
"""A layer's output should have at least this share of its input's spread."""
SWAY = 0.05
"""Each weight moves by this share from step to step, so that a stale copy of it shows."""
LAST_BITS = 2.0**-22
_USUAL_BIAS = 0.02


class Anchors:
    def __init__(self, weights: list[Tensor], layout: Layout, device: torch.device, jitters: bool) -> None:
        """`jitters` moves every weight in its last bits, after which each operation rounds another way."""
        self._weights, self._jitters = weights, jitters
        self._keys, self._known = [each.keys for each in layout.rows], set(map(id, weights))
        _check_room(weights, layout, device)
        # They are kept on the host, so that the device holds no more than in a timed run.
        self.bases = [_raised(as_rows(each), keys) for each, keys in zip(weights, self._keys)]
        self._masters: dict[int, list[str]] = {}
        """Gives the state keys of each parameter's master copies. `_foreign` has copies stepped instead."""
        self._foreign: dict[int, list[Tensor]] = {}

    @torch.no_grad()
    def jitter(self) -> None:
        """Moves the initial weights in their last bits too, if `jitters` is set."""
        for number, weight in enumerate(self._weights if self._jitters else []):
            put_rows(weight, self._swayed(as_rows(weight).clone(), number, LAST_BITS, -1))

    @torch.no_grad()
    def restore(self, step: int, optimizer: torch.optim.Optimizer, numbers: Collection[int]) -> None:
        """Resets the weights of those numbers after that update, counted from 1."""
        # A weight that starts at zero may still be zero after the first.
        if step <= 2:
            self._find_masters(optimizer, numbers)
        for number in numbers:
            weight = self._weights[number]
            rows = self._swayed(self.bases[number].to(local(weight).device, copy=True), number, SWAY, step)
            if self._jitters:
                self._swayed(rows, number, LAST_BITS, -1)
            masters = [optimizer.state[weight][key] for key in self._masters[number]]
            for target in (weight, *masters, *self._foreign[number]):
                put_rows(target, rows)

    def _swayed(self, rows: Tensor, number: int, share: float, salt: int) -> Tensor:
        for each in chunks(rows):
            ways = signs(self._keys[number][each], rows.shape[1], rows.device, salt)
            rows[each] += ways.mul_(rows[each]).mul_(share)
        return rows

    def _find_masters(self, optimizer: torch.optim.Optimizer, numbers: Collection[int]) -> None:
        """Finds the optimiser's own copies of the weights, which it would otherwise write back."""
        stepped = (each for group in optimizer.param_groups for each in group["params"])
        foreign = [each for each in stepped if id(each) not in self._known]
        for number in numbers:
            state = optimizer.state.get(weight := self._weights[number], {})
            self._masters[number] = [key for key, each in state.items() if _is_copy(each, weight)]
            self._foreign[number] = [each for each in foreign if _is_copy(each, weight)]


def _check_room(weights: list[Tensor], layout: Layout, device: torch.device) -> None:
    needed_mb = sum(4 * each.numel() / rows.part.shards for each, rows in zip(weights, layout.rows)) / 2**20
    free_mb = memory.free_on_the_host_mb()
    if ranks.on_any_rank(needed_mb > free_mb, device):
        raise Unsupported(
            f"it needs {needed_mb:,.0f} MiB of the host for each rank's copy of its weights, "
            f"and {free_mb:,.0f} MiB are free"
        )


def _is_copy(other: object, weight: Tensor) -> bool:
    """Says whether `other` equals the weight, to within the rounding of bf16."""
    if not isinstance(other, Tensor) or other.shape != weight.shape or other.is_sparse:
        return False
    ours, theirs = local(weight), local(other)
    return ours.shape == theirs.shape and bool((theirs.to(ours.device) - ours).norm() < 2**-7 * ours.norm())


def _raised(rows: Tensor, keys: Tensor) -> Tensor:
    """Adds noise to small weights, which make attention uniform or, at zero, hide all layers behind them."""
    base, width = rows.to("cpu", torch.float32, copy=True), rows.shape[1]
    for each in chunks(base):
        if width > 1:
            missing = (GAIN**2 / width - base[each].square().mean(1, keepdim=True)).clamp_(min=0)
        else:
            missing = (base[each] == 0).float() * _USUAL_BIAS**2
        base[each] += normal_noise(keys[each], width) * missing.sqrt()
    return base
