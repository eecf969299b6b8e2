"""Compares the samples that two scripts trained on, by a fingerprint of each. Their order is no fault."""

import numpy as np

from stepbench.analysis.parity.limits import Array
from stepbench.records import Parity
from stepbench.records.probe import Trail
from stepbench.worker.protocol import UNSEEN_SAMPLE

_SLACK = 0.01
"""So large a share of an epoch may be missing or come twice, and a step's samples besides."""
_WITHOUT_REPLACEMENT = 0.95


def fault(ours: Trail, theirs: Trail) -> Parity | None:
    """Gives a failure if it repeats or drops samples, or no longer shuffles them for each epoch."""
    count = min(len(ours.samples), len(theirs.samples))
    mine, others = ours.samples[:count], theirs.samples[:count]
    has_one_form = bool(str(ours.sample_shape)) and ours.sample_shape == theirs.sample_shape
    if np.array_equal(mine, others) or not (has_one_form or _overlap(mine, others) > 0.5):
        return None
    epoch = min(count, _distinct(others))
    if _distinct(others[:epoch]) < _WITHOUT_REPLACEMENT * epoch - _unseen(others):
        return None  # The other draws with replacement, so repeats and gaps are chance.
    slack = _SLACK * epoch + max(_per_step(ours), _per_step(theirs)) + _unseen(mine) + _unseen(others)
    for number, start in enumerate((0, epoch), 1):
        own, other = (_distinct(each[start : start + epoch]) for each in (mine, others))
        if own < other - number * slack:
            which = f"its {'first' if number == 1 else 'next'} {min(epoch, count - start):,} samples"
            return Parity("fail", f"it repeats samples: {own:,} of {which} are different, against {other:,}")
    if count < 2 * epoch or _overlap(mine, others) <= 0.5:
        return None
    if (missing := len(np.setdiff1d(_seen(others), mine))) > _per_step(ours) + _unseen(mine):
        return Parity(
            "fail", f"it never trains on {missing:,} of the other's {len(set(_seen(others))):,} samples"
        )
    if _repeats_its_order(mine) and not _repeats_its_order(others):
        return Parity("fail", "its second epoch has the order of its first, where the other shuffles anew")
    return None


def other_order(ours: Trail, theirs: Trail) -> str:
    """Says how it is known that the two only draw their samples in another order, or gives an empty text."""
    if not np.isclose(_per_step(ours), _per_step(theirs), 0.1):
        return ""
    first = round(_per_step(ours))
    if set(ours.samples[:first]) == set(theirs.samples[:first]):
        return ""
    count = min(len(ours.samples), len(theirs.samples))
    mine, others = ours.samples[:count], theirs.samples[:count]
    distinct = len(set(_seen(others)))
    if len(np.setdiff1d(_seen(others), mine)) <= _SLACK * distinct + _unseen(mine) + first < distinct / 2:
        return f"it trains on the same {_distinct(others):,} samples in another order"
    shared = min(len(ours.first_indexes), len(theirs.first_indexes))
    if not np.array_equal(ours.first_indexes[:shared], theirs.first_indexes[:shared]):
        return "its loader draws the samples in another order"
    return ""


def _per_step(trail: Trail) -> float:
    return len(trail.samples) / max(1, int(trail.steps_seen))


def _seen(samples: Array) -> Array:
    return samples[samples != UNSEEN_SAMPLE]


def _unseen(samples: Array) -> int:
    return len(samples) - len(_seen(samples))


def _distinct(samples: Array) -> int:
    """Counts the different samples. One that was not read is taken to be new, until samples come again."""
    different, seen = len(np.unique(_seen(samples))), len(_seen(samples))
    return different + (_unseen(samples) if seen < 1.5 * different else 0)


def _overlap(ours: Array, theirs: Array) -> float:
    """Gives the share of our different samples that they have too."""
    own = np.unique(_seen(ours))
    return len(np.intersect1d(own, theirs)) / max(1, len(own))


def _repeats_its_order(samples: Array, length: int = 32) -> bool:
    again = np.flatnonzero(samples == samples[0])[1:10]
    return any(np.array_equal(samples[start : start + length], samples[:length]) for start in again)
