"""Ties a point's timed runs to the run that parity has checked, by their losses."""

from typing import NamedTuple

import numpy as np

from stepbench.analysis.parity.limits import FP32, Arithmetic, Array
from stepbench.records import Result

_MARGIN = 10
"""A loss may be off by so many times what the timed runs differ by among themselves."""
_ON_A_GPU = 0.02
"""Its kernels need not repeat their last bits, and training magnifies that."""


class Tie(NamedTuple):
    is_exact: bool
    """All of them took the same steps, so nothing in the program is left to chance."""
    parting: str = ""


def between(timed: list[Result], checked: Result, kind: Arithmetic) -> Tie | None:
    curves = [_losses(each) for each in (checked, *timed)]
    if not (timed and (steps := min(map(len, curves)))):
        return None
    own, *others = (each[:steps] for each in curves)
    usual, size = np.median(others, axis=0), np.abs(own).max()
    spread = np.maximum.accumulate(np.ptp(others, axis=0))
    floor = kind.usual_noise if checked.ranks[0].device == "cpu" else max(kind.usual_noise, _ON_A_GPU)
    gap = np.abs(usual - own)
    # Runs that start apart are left to chance, and a few of them cannot show how far that reaches.
    is_apart = (gap > _MARGIN * spread + floor * size) & (spread[0] <= floor * size)
    if not is_apart.any():
        return Tie(is_exact=bool(max(gap[0], spread[0]) <= FP32.usual_noise * size))
    step = int(is_apart.argmax())
    losses = f"{usual[step]:.5g} when it is timed, and {own[step]:.5g} when it is checked"
    return Tie(False, f"at step {step + 1} its loss is {losses}")


def _losses(result: Result) -> Array:
    steps = result.ranks[0].steps if result.ranks else None
    losses = steps.loss if steps else []
    return np.array(losses[: losses.index(None)] if None in losses else losses, float)
