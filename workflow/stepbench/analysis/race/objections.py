"""Finds why the curves of a race cannot be compared."""

import math
from collections.abc import Iterator

from stepbench.records import Curve
from stepbench.worker.race.protocol import LossForm

_OTHER_SCALE = 1.25
_PADDED_CLASSES = 1.05
"""A vocabulary may be padded by this factor, and remain the same."""
_CURE = "name a validation metric that both print, with `metric`"


def to_its_own(curves: list[Curve]) -> Iterator[str]:
    first, *others = curves
    for other in others:
        shared = min(len(first.values), len(other.values))
        # A coarse metric may well repeat for a few readings.
        if first.values[:shared] == other.values[:shared] and len(set(first.values[:shared])) > 2:
            yield (
                "two of its seeds gave the same curve, so its runs are not separate samples; let it add "
                "$STEPBENCH_SEED_SHIFT to its seed"
            )


def to_its_schedule(ours: Curve, theirs: Curve, baseline: str) -> Iterator[str]:
    """Objects where schedules of known and unlike lengths were not both followed to their ends."""
    own, other = map(_samples_in_all, (ours, theirs))
    if own and other and "cut" in (ours.ending, theirs.ending) and not math.isclose(own, other, rel_tol=0.1):
        yield (
            f"its schedule is {own / other:.2g} times as long as that of '{baseline}', and half-way the "
            "shorter one looks better than it is; raise `length` until both end"
        )


def _samples_in_all(curve: Curve) -> float | None:
    if not (curve.total_steps and curve.steps and curve.steps[-1]):
        return None
    return curve.total_steps * curve.samples[-1] / curve.steps[-1]


def to_its_loss(ours: list[Curve], theirs: list[Curve], baseline: str) -> Iterator[str]:
    """Objects where two training losses are not the same function."""
    own, other = (each[0].loss_form or LossForm() for each in (ours, theirs))
    if own.kinds and other.kinds and own.kinds != other.kinds:
        yield (
            f"its loss is {' with '.join(own.kinds)}, and that of '{baseline}' is "
            f"{' with '.join(other.kinds)}; {_CURE}"
        )
    fewer, more = sorted((own.classes, other.classes))
    if fewer and more > _PADDED_CLASSES * fewer:
        yield f"its loss is over {own.classes:,} classes, and the baseline's over {other.classes:,}; {_CURE}"
    own_firsts, other_firsts = (
        [abs(each.first_loss) for each in side if each.first_loss] for side in (ours, theirs)
    )
    for low, high in ((own_firsts, other_firsts), (other_firsts, own_firsts)):
        if low and high and min(high) > _OTHER_SCALE * max(low):
            yield (
                f"its first loss is {own_firsts[0]:.3g}, and the baseline's is {other_firsts[0]:.3g}, so "
                f"the two may be scaled or defined otherwise; {_CURE}"
            )
