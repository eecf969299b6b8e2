"""Holds a point's result in a race, and compares two points seed by seed. No run is dropped for failing."""

import itertools
import math
import statistics
from dataclasses import dataclass, replace

from stepbench.analysis.race.crossing import Finish
from stepbench.analysis.statistics import ALPHA, LOOKS, Speedup, TestConfig, paired

_JUST_OVER_1 = 1 + 1e-9


@dataclass(frozen=True)
class RaceResult:
    level: float
    window: float
    """Gives the samples over which a training loss is averaged. It is 0 for a printed metric."""
    finishes: dict[int, Finish]
    """Holds the runs that count, by the number of their seed."""

    @property
    def reached(self) -> list[Finish]:
        return [each for each in self.finishes.values() if each.has_reached]

    def median(self, figure: str) -> float | None:
        """Gives the median of a field of `Finish`. It is None unless over half of the runs got there."""
        return _median(list(self.finishes.values()), figure)


@dataclass(frozen=True)
class SeedPair:
    """Holds the two runs of one seed. A run that has not reached the target is called censored."""

    ours: Finish
    theirs: Finish

    @property
    def is_a_tie(self) -> bool:
        return not (self.ours.has_reached or self.theirs.has_reached)

    @property
    def ratio(self) -> float:
        """Gives their time over ours. Where one run is censored, it is only a bound."""
        if self.is_a_tie:
            return 1
        return _least_time_s(self.theirs, self.ours) / _least_time_s(self.ours, self.theirs)


def seed_pairs(ours: RaceResult, theirs: RaceResult) -> dict[int, SeedPair]:
    shared = (seed for seed in ours.finishes if seed in theirs.finishes)
    return {seed: SeedPair(ours.finishes[seed], theirs.finishes[seed]) for seed in shared}


def speedup_of(pairs: list[SeedPair], test: TestConfig) -> Speedup:
    """Gives the paired t interval. With censored runs, the figure is the ratio of the two median times."""
    if len(pairs) > 1 and all(each.ours.has_reached and each.theirs.has_reached for each in pairs):
        return paired([each.ratio for each in pairs], test)
    ours_s = _median([each.ours for each in pairs], "seconds")
    theirs_s = _median([each.theirs for each in pairs], "seconds")
    if ours_s and theirs_s:
        speedup = Speedup(theirs_s / ours_s, resolution=test.resolution)
    else:
        bound = statistics.geometric_mean([each.ratio for each in pairs] or [1])
        speedup = Speedup(bound, resolution=test.resolution, is_measured=False)
    if len(pairs) < LOOKS[0]:
        return speedup
    low = _low_end(pairs, test)
    mirrored = _low_end([SeedPair(each.theirs, each.ours) for each in pairs], test)
    high = 1 / mirrored if mirrored else math.inf
    speedup = replace(speedup, low=min(low, speedup.ratio), high=max(high, speedup.ratio), rounds=len(pairs))
    if speedup.is_open or speedup.verdict != "inconclusive":
        return speedup
    return replace(speedup, more_repeats=paired([each.ratio for each in pairs], test).more_repeats or 1)


def _low_end(pairs: list[SeedPair], test: TestConfig) -> float:
    """Gives the low end of the interval, which is 0 where too few seeds bound it."""
    alpha = min(test.alpha, ALPHA / test.rivals)
    if all(each.is_a_tie for each in pairs):
        return 0
    if any(each.theirs.has_reached and not each.ours.has_reached for each in pairs):
        # Our true times are longer than they show, by any amount. A sign test does not mind by how much.
        least = sorted(each.ratio if each.ours.has_reached else 0 for each in pairs)
        chances = itertools.accumulate(math.comb(len(least), n) / 2 ** len(least) for n in range(len(least)))
        rare = sum(chance <= alpha / 2 for chance in chances)
        return least[rare - 1] if rare else 0
    low = paired([each.ratio for each in pairs], test).low or 0
    only_ours_get_there = all(each.ratio > 1 and not each.theirs.has_reached for each in pairs)
    # Of two equal points, a given one alone gets there in at most a quarter of the seeds.
    if only_ours_get_there and 4.0 ** -len(pairs) <= alpha / 2:
        return max(low, _JUST_OVER_1)
    return low


def _least_time_s(run: Finish, other: Finish) -> float:
    """Gives a run's time to the target, or how long it is known not to have got there."""
    if run.has_reached or run.can_still_reach:
        return run.seconds
    return max(run.seconds, other.seconds * _JUST_OVER_1)  # It has ended or diverged, and so comes second.


def _median(finishes: list[Finish], figure: str) -> float | None:
    values = [getattr(each, figure) if each.has_reached else math.inf for each in finishes]
    if not values or None in values:
        return None
    return middle if math.isfinite(middle := statistics.median(values)) else None
