"""Holds a point's result in a race, and compares two points seed by seed. No run is dropped for failing."""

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
        """Gives the median of a field of `Finish`. It is None where censored runs leave that open."""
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
    def is_measured(self) -> bool:
        return self.ours.has_reached and self.theirs.has_reached

    @property
    def ratio(self) -> float:
        """Gives their time over ours. Where one run is censored, it is only a bound."""
        if self.is_a_tie:
            return 1
        return _least_time_s(self.theirs, self.ours) / _least_time_s(self.ours, self.theirs)

    @property
    def least_ratio(self) -> float:
        return self.ratio if self.ours.has_reached else 0


def seed_pairs(ours: RaceResult, theirs: RaceResult) -> dict[int, SeedPair]:
    shared = (seed for seed in ours.finishes if seed in theirs.finishes)
    return {seed: SeedPair(ours.finishes[seed], theirs.finishes[seed]) for seed in shared}


def speedup_of(pairs: list[SeedPair], test: TestConfig) -> Speedup:
    """Gives the paired t interval, unless a run is censored. A seed in which both are tells nothing."""
    untied = [each for each in pairs if not each.is_a_tie]
    if len(untied) >= min(LOOKS[0], max(2, len(pairs))) and all(each.is_measured for each in untied):
        return replace(paired([each.ratio for each in untied], test), rounds=len(pairs))
    ours_s = _median([each.ours for each in pairs], "seconds")
    theirs_s = _median([each.theirs for each in pairs], "seconds")
    if ours_s and theirs_s:
        speedup = Speedup(theirs_s / ours_s, resolution=test.resolution)
    else:
        bound = statistics.geometric_mean([each.ratio for each in untied] or [1])
        speedup = Speedup(bound, resolution=test.resolution, is_measured=False, is_out_of_reach=not untied)
    if len(pairs) < LOOKS[0]:
        return speedup
    low = _low_end(pairs, test)
    mirrored = _low_end([SeedPair(each.theirs, each.ours) for each in pairs], test)
    high = 1 / mirrored if mirrored else math.inf
    return replace(speedup, low=min(low, speedup.ratio), high=max(high, speedup.ratio), rounds=len(pairs))


def _low_end(pairs: list[SeedPair], test: TestConfig) -> float:
    """Gives the low end of the interval, or 0. It is the best of three bounds, and none invents a time."""
    alpha = min(test.alpha, ALPHA / test.rivals) / 2
    untied = [each for each in pairs if not each.is_a_tie]
    bounds = [_by_a_sign_test(sorted(each.least_ratio for each in untied), alpha)]
    # If each censored run is theirs and has lost already, the seeds that were measured understate our lead.
    measured = [each.ratio for each in untied if each.is_measured]
    has_won_the_rest = all(each.least_ratio > 1 for each in untied if not each.is_measured)
    if has_won_the_rest and len(measured) >= LOOKS[0]:
        bounds.append(paired(measured, test).low or 0)
    # Of two equal points, a given one alone gets there in at most a quarter of the seeds.
    if has_won_the_rest and not measured and len(untied) == len(pairs) and 4.0 ** -len(pairs) <= alpha:
        bounds += [_JUST_OVER_1, paired([each.ratio for each in untied], test).low or 0]
    return max(bounds)


def _by_a_sign_test(ratios: list[float], alpha: float) -> float:
    """Gives the highest of the sorted ratios that lies above their true median with a chance of `alpha`."""
    bound, chance = 0.0, 0.0
    for below, ratio in enumerate(ratios):
        chance += math.comb(len(ratios), below) / 2 ** len(ratios)
        if chance > alpha:
            break
        bound = ratio
    return bound


def _least_time_s(run: Finish, other: Finish) -> float:
    """Gives a run's time to the target, or how long it is known not to have got there."""
    if run.has_reached or run.can_still_reach:
        return run.seconds
    return max(run.seconds, other.seconds * _JUST_OVER_1)  # It has ended or diverged, and so comes second.


def _median(finishes: list[Finish], figure: str) -> float | None:
    values = [getattr(each, figure) if each.has_reached else math.inf for each in finishes]
    if not values or None in values:
        return None
    middle = statistics.median(values)
    cut_sooner = (each.can_still_reach and (getattr(each, figure) or 0) < middle for each in finishes)
    return middle if math.isfinite(middle) and not any(cut_sooner) else None
