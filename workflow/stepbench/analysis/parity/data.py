"""Compares the samples that two scripts trained on, by a fingerprint of each. Their order is no fault."""

import numpy as np

from stepbench.analysis.parity.limits import Array
from stepbench.records import Parity
from stepbench.records.probe import Trail
from stepbench.worker.protocol import UNSEEN_SAMPLE

_SLACK = 0.01
"""So large a share of an epoch may be missing or come twice, and a step's samples besides."""
_WITHOUT_REPLACEMENT = 0.95
_MOST_EPOCHS = 100


def compared(ours: Trail, theirs: Trail, trails_agree: bool) -> int:
    """Counts the samples that can be compared. Other inputs with equal gradients are only in another form."""
    count = min(len(ours.samples), len(theirs.samples))
    epoch = min(count, _distinct(theirs.samples[:count]))
    if (
        max(_overlap(ours.samples[:end], theirs.samples[:end]) for end in (epoch, round(_per_step(theirs))))
        > 0.5
    ):
        return count
    has_one_form = bool(str(ours.sample_shape)) and ours.sample_shape == theirs.sample_shape
    return count if has_one_form and not trails_agree else 0


def fault(ours: Trail, theirs: Trail, trails_agree: bool = False) -> Parity | None:
    """Gives a failure if it repeats, drops or changes samples, or no longer shuffles them for each epoch."""
    count = compared(ours, theirs, trails_agree)
    mine, others = ours.samples[:count], theirs.samples[:count]
    if np.array_equal(mine, others):
        return None
    batch = max(_per_step(ours), _per_step(theirs))
    found = _repeats(mine, others, batch) or _other_samples(mine, others, batch)
    return Parity("fail", found) if found else None


def _repeats(ours: Array, theirs: Array, batch: float) -> str:
    """Looks for repeats in one epoch after the other."""
    epoch, has_epochs = min(len(theirs), _distinct(theirs)), _has_epochs(theirs)
    for number, start in enumerate(range(0, len(ours), epoch)[:_MOST_EPOCHS], 1):
        own, other = (_distinct(each[start : start + epoch]) for each in (ours, theirs))
        slack = _SLACK * epoch + batch + _unseen(ours) + _unseen(theirs)
        # Epochs that differ by a batch drift apart, and then a stretch holds parts of two.
        least = other - number * slack if has_epochs and number <= 2 else other / 2 - slack
        if own < least:
            which = f"the {min(epoch, len(ours) - start):,} from number {start + 1:,} on"
            return f"it repeats samples: {own:,} of {which} are different, against {other:,}"
    return ""


def _other_samples(ours: Array, theirs: Array, batch: float) -> str:
    """Sets the samples against all that the other has, once that has come twice."""
    known, slack = np.unique(_seen(theirs)), batch + _unseen(ours) + _unseen(theirs)
    if len(theirs) < 2 * len(known) or not _has_epochs(theirs) or _overlap(ours[: len(known)], theirs) <= 0.5:
        return ""
    if (missing := len(np.setdiff1d(known, ours))) > slack:
        return f"it never trains on {missing:,} of the other's {len(known):,} samples"
    if (new := len(np.setdiff1d(_seen(ours), known))) > slack + _SLACK * len(known):
        return f"it trains on {new:,} samples that are not among the other's {len(known):,}"
    if _repeats_its_order(ours) and not _repeats_its_order(theirs):
        return "its second epoch has the order of its first, where the other shuffles anew"
    return ""


def _has_epochs(samples: Array) -> bool:
    """Says whether it draws without replacement. Otherwise repeats and gaps are chance."""
    epoch = min(len(samples), _distinct(samples))
    return _distinct(samples[:epoch]) >= _WITHOUT_REPLACEMENT * epoch - _unseen(samples)


def other_order(ours: Trail, theirs: Trail) -> str:
    """Says what shows that the two draw their samples in another order, or gives an empty text."""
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
    if bool(len(ours.first_indexes)) != bool(len(theirs.first_indexes)) and len(others) < 2 * distinct:
        return "only one of the two draws its samples through a loader, and their first batches differ"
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
