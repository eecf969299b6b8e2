"""Finds why the curves of a race cannot be compared."""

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
