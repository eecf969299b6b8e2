"""Says whether a point's own timed run learnt clearly less than its baseline's."""

import numpy as np

from stepbench.analysis import units
from stepbench.analysis.row import Row

_FEWEST_STEPS, _LAST_SHARE = 10, 0.2
_CLEARLY, _SCATTERS = 0.1, 3
"""Its loss must be higher by this share of the first loss, and by so many times the losses' scatter."""
_OTHER_SCALE = 1.5


def clearly_worse(row: Row, baseline: Row) -> str:
    """Gives the two losses after the same amount of work, in words, or an empty text."""
    if row is baseline:
        return ""
    unit = units.shared(row, baseline)
    curves = [_longest_curve(each) for each in (row, baseline)]
    per_step = [(each.rate(unit) or 0) * (each.whole_step_ms or 0) for each in (row, baseline)]
    if not all(per_step):
        return ""
    work = min(len(curve) * size for curve, size in zip(curves, per_step, strict=True))
    ours, theirs = (curve[: round(work / size)] for curve, size in zip(curves, per_step, strict=True))
    if min(len(ours), len(theirs)) < _FEWEST_STEPS or not (ours[0] and theirs[0]):
        return ""
    scale = abs(theirs[0] / ours[0])
    if not 1 / _OTHER_SCALE < scale < _OTHER_SCALE:  # One of them sums what the other averages.
        ours = scale * ours
    our_end, their_end = (each[-max(3, int(_LAST_SHARE * len(each))) :] for each in (ours, theirs))
    limit = max(_CLEARLY * abs(theirs[0]), _SCATTERS * max(_scatter(our_end), _scatter(their_end)))
    if our_end.mean() - their_end.mean() <= limit:
        return ""
    return f"after the same work its loss is {our_end.mean():.3g}, against {their_end.mean():.3g}"


def _longest_curve(row: Row) -> np.typing.NDArray[np.float64]:
    curves = (steps.loss for run in row.results if run.ranks and (steps := run.ranks[0].steps))
    return np.array([loss for loss in max(curves, key=len, default=[]) if loss is not None])


def _scatter(losses: np.typing.NDArray[np.float64]) -> float:
    """Gives the noise from step to step, which a steady fall does not add to."""
    return float(np.diff(losses).std() / 2**0.5)
