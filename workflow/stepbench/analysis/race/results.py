"""Holds a point's result in a race, and compares two points seed by seed. No run is dropped for failing."""

import itertools
import math
import statistics
from dataclasses import dataclass, replace

from stepbench.analysis.race.crossing import Finish
from stepbench.analysis.statistics import ALPHA, LOOKS, Speedup, TestConfig, paired

_NEVER = 2
"""A run that has ended or diverged never gets there. So many times the longer run stands in for that."""


@dataclass(frozen=True)
class RaceResult:
    level: float
    window: float
    """Gives the samples over which a training loss is averaged. It is 0 for a printed metric."""
    finishes: dict[int, Finish]
    """Holds the runs that count, by the number of their seed."""
    ends_s: dict[int, float]

    @property
    def reached(self) -> list[Finish]:
        return [each for each in self.finishes.values() if each.has_reached]

    def median(self, figure: str) -> float | None:
        """Gives the median of a field of `Finish`. It is None unless over half of the runs got there."""
        values = [getattr(each, figure) if each.has_reached else math.inf for each in self.finishes.values()]
        if not values or None in values:
            return None
        return middle if math.isfinite(middle := statistics.median(values)) else None


@dataclass(frozen=True)
class Heat:
    """Compares the two runs of one seed."""

    ratio: float
    """Is the other's time over this point's. Where one never got there, it is only a bound."""
    could_be_lower: bool = False
    could_be_higher: bool = False


def heats(ours: RaceResult, theirs: RaceResult) -> dict[int, Heat]:
    found = {}
    for seed in (each for each in ours.finishes if each in theirs.finishes):
        own, other = ours.finishes[seed], theirs.finishes[seed]
        never_s = _NEVER * max(ours.ends_s[seed], theirs.ends_s[seed])
        own_s, other_s = (
            each.seconds if each.has_reached or each.can_still_reach else never_s for each in (own, other)
        )
        if own.has_reached or other.has_reached:
            found[seed] = Heat(other_s / own_s, not own.has_reached, not other.has_reached)
        else:
            found[seed] = Heat(1)
    return found


def speedup_of(found: list[Heat], test: TestConfig) -> Speedup:
    """Gives the paired t interval. An end that a censored run could move outwards comes from a sign test."""
    ratios, ties = [each.ratio for each in found], found.count(Heat(1))
    may_be_lower = any(each.could_be_lower for each in found) or ties == len(found)
    may_be_higher = any(each.could_be_higher for each in found) or ties == len(found)
    if len(ratios) < (LOOKS[0] if may_be_lower or may_be_higher else 2):
        return Speedup(statistics.geometric_mean(ratios or [1]), resolution=test.resolution)
    speedup, place = paired(ratios, test), _place_of_a_bound(len(found), test)
    if may_be_lower:
        least = sorted(0 if each.could_be_lower or each == Heat(1) else each.ratio for each in found)
        speedup = replace(speedup, low=0 if place is None else min(least[place], speedup.ratio))
    if may_be_higher:
        most = sorted(math.inf if each.could_be_higher or each == Heat(1) else each.ratio for each in found)
        speedup = replace(speedup, high=math.inf if place is None else max(most[-1 - place], speedup.ratio))
    return speedup


def _place_of_a_bound(count: int, test: TestConfig) -> int | None:
    """Gives the index of the sorted ratio that bounds their median, or None if there are too few."""
    chances = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    rare = sum(chance <= min(test.alpha, ALPHA / test.rivals) / 2 for chance in chances)
    return rare - 1 if rare else None
