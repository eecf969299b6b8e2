"""Holds a point's result in a race, and compares two points seed by seed. No run is dropped for failing."""

import math
import statistics
from dataclasses import dataclass, replace

from stepbench.analysis.race.crossing import Finish
from stepbench.analysis.statistics import Speedup, TestConfig, paired


@dataclass(frozen=True)
class RaceResult:
    level: float
    window: float
    """Gives the samples over which a training loss is averaged. It is 0 for a printed metric."""
    finishes: dict[int, Finish]
    """Holds the runs that count, by their number. Runs of one number have the same seed."""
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
    for seed in sorted(ours.finishes.keys() & theirs.finishes.keys()):
        own, other = ours.finishes[seed], theirs.finishes[seed]
        longest_s = max(ours.ends_s[seed], theirs.ends_s[seed])
        # A run that has ended would not have got there later either, for as long as the other was followed.
        own_s, other_s = (
            each.seconds if each.has_reached or each.can_still_reach else longest_s for each in (own, other)
        )
        if own.has_reached or other.has_reached:
            found[seed] = Heat(other_s / own_s, not own.has_reached, not other.has_reached)
        else:
            found[seed] = Heat(1)
    return found


def speedup_of(found: list[Heat], test: TestConfig) -> Speedup:
    """An end of the interval is open, at 0 or infinity, if any run's true time could move it outwards."""
    ratios = [each.ratio for each in found]
    if len(ratios) < 2:
        return Speedup(ratios[0] if ratios else 1, resolution=test.resolution)
    speedup, has_no_winner = paired(ratios, test), all(each == Heat(1) for each in found)
    if has_no_winner or any(each.could_be_lower for each in found):
        speedup = replace(speedup, low=0)
    if has_no_winner or any(each.could_be_higher for each in found):
        speedup = replace(speedup, high=math.inf)
    return speedup
