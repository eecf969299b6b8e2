"""Computes speed-ups and their intervals. One run is one sample: the steps inside it are correlated."""

import bisect
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

ALPHA = 0.05
SAME_WITHIN = 0.02
MOST_REPEATS = 1000
MOST_ROUNDS = 20
"""Rounds stop at this number where no `budget` is given."""
LOOKS = (3, 5, 8, 12, 20, 32, 50, 80, 128, 200, 320, 500, MOST_REPEATS)
"""The group-sequential test of `repeats: auto` looks at the interval only after these numbers of rounds."""
ALPHA_OF_A_LOOK = 0.0125
"""With this constant level for each look, as in Pocock's design, all looks together keep to ALPHA."""
ALPHA_OF_A_SECOND_LOOK = 0.004
"""Holds once a fixed `repeats` has changed. The first look has used ALPHA, so later ones may add little."""
_AGREEMENT = 0.0025

Verdict = Literal["baseline", "faster", "slower", "same", "inconclusive"]


@dataclass(frozen=True)
class Speedup:
    ratio: float
    low: float | None = None
    high: float | None = None
    more_repeats: int | None = None
    """If inconclusive, about this many more runs of each point would settle it, if the spread stays."""
    resolution: float = SAME_WITHIN
    rounds: int = 0
    """Counts the paired rounds that it rests on. With none, it is unpaired."""
    is_fresh: bool = False
    """Says whether those rounds came after the ones that picked the point as the best."""
    doubt: float = 0
    """Is the part of its margin, as a logarithm, that no further round takes away."""
    is_measured: bool = True
    """Is false where too few runs of a race reached the target. `ratio` then serves only to rank points."""
    is_out_of_reach: bool = False
    """No run of either point has reached the target."""

    @property
    def figure(self) -> float | None:
        """Gives the ratio, if it may be shown."""
        return self.ratio if self.is_measured else None

    @property
    def verdict(self) -> Verdict:
        if self.low is None or self.high is None:
            return "inconclusive"
        if self.low >= 1 - self.resolution and self.high <= 1 + self.resolution:
            return "same"
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "inconclusive"

    @property
    def is_open(self) -> bool:
        """Says whether its interval lacks an end, as where a run of a race never reached the target."""
        return self.low == 0 or self.high == math.inf

    @property
    def is_as_sure_as_it_gets(self) -> bool:
        """Says whether most of its interval is a doubt which further rounds would leave."""
        return bool(self.low and self.high and math.log(self.high / self.low) / 2 < 1.5 * self.doubt)

    @property
    def is_settled(self) -> bool:
        """Says whether the interval is narrow enough. Stopping once it left 1 overstates small effects."""
        if self.is_open:
            return self.verdict != "inconclusive" or self.is_out_of_reach
        if not (self.low and self.high):
            return False
        margin = math.log(self.high / self.low) / 2
        if self.is_as_sure_as_it_gets or self.verdict == "inconclusive":
            return self.is_as_sure_as_it_gets
        return self.verdict == "same" or margin < max(abs(math.log(self.ratio)), self.resolution) / 2


@dataclass(frozen=True)
class TestConfig:
    """Says what an interval is held to."""

    __test__ = False  # pytest would collect it by its name.

    resolution: float = SAME_WITHIN
    alpha: float = ALPHA
    rivals: int = 1
    """Counts the points that share one baseline. Verdicts get Bonferroni's correction for them."""
    rounding: float = 0
    """The log of what the last printed digit of the rates may hide."""
    doubt: float = 0
    """The log of what chores may hide that were measured in one launch only."""


def throughput(rates: Sequence[float]) -> float:
    """Gives total work over total time, which for runs of equal work is the harmonic mean."""
    return statistics.harmonic_mean(rates)


def speedup(rates: Sequence[float], baseline: Sequence[float], test: TestConfig | None = None) -> Speedup:
    """Gives the unpaired ratio of throughputs, with Welch's t interval on its logarithm."""
    ratio, test = throughput(rates) / throughput(baseline), test or TestConfig()
    if min(len(rates), len(baseline)) < 2:
        return Speedup(ratio, resolution=test.resolution)
    return _judged(ratio, [_spread(rates), _spread(baseline)], test)


def paired(ratios: Sequence[float], test: TestConfig) -> Speedup:
    """Gives the geometric mean of two or more rounds' ratios, with a paired t interval on its logarithm."""
    ratio = float(f"{statistics.geometric_mean(ratios):.14g}")
    return replace(_judged(ratio, [_spread(ratios)], test), rounds=len(ratios))


def unbroken(ratios: Sequence[tuple[float, bool]]) -> list[float]:
    """Drops the ratios of rounds marked as split by an interrupt, across which the machine may have changed.

    Such a round counts only where it makes no difference, since all ratios agree. Dropping just those that
    stand out would make every interval too narrow.
    """
    whole = [ratio for ratio, is_split in ratios if not is_split]
    if not 1 < len(whole) < len(ratios):
        return [ratio for ratio, _ in ratios]
    middle = statistics.geometric_mean(whole)

    def agrees(ratio: float) -> bool:
        return abs(math.log(ratio / middle)) <= _AGREEMENT

    is_quiet = all(map(agrees, whole))
    return [ratio for ratio, is_split in ratios if not is_split or (is_quiet and agrees(ratio))]


def last_look(rounds: int) -> int:
    return max((look for look in LOOKS if look <= rounds), default=0)


def is_precise(rates: Sequence[float], resolution: float) -> bool:
    """Says whether a point's own throughput was known to half the resolution at the last look."""
    look = last_look(len(rates))
    return bool(look) and _margin([_spread(rates[:look])], ALPHA_OF_A_LOOK) < resolution / 2


def margin_of_the_mean(values: Sequence[float]) -> float:
    """Gives half the width of the 95% t interval around the mean of two or more values."""
    return _margin([(statistics.variance(values), len(values))], ALPHA)


def _judged(ratio: float, sides: list[tuple[float, int]], test: TestConfig) -> Speedup:
    def after(more: int) -> Speedup:
        grown = [(spread, runs + more) for spread, runs in sides]
        own, family = (
            Speedup(ratio, ratio / width, ratio * width, resolution=test.resolution, doubt=test.doubt)
            for alpha in (test.alpha, min(test.alpha, ALPHA / test.rivals))
            for width in [math.exp(min(700, test.rounding + test.doubt + _margin(grown, alpha)))]
        )
        return family if own.verdict in ("faster", "slower") and family.verdict == "inconclusive" else own

    if (found := after(0)).verdict != "inconclusive":
        return found
    more = bisect.bisect_left(range(MOST_REPEATS), True, key=lambda n: after(n).verdict != "inconclusive")
    return replace(found, more_repeats=more)


def _spread(values: Sequence[float]) -> tuple[float, int]:
    logs = [math.log(value / values[0]) for value in values]
    mean = statistics.fmean(logs)
    return sum((each - mean) ** 2 for each in logs) / (len(logs) - 1), len(logs)


def _margin(sides: list[tuple[float, int]], alpha: float) -> float:
    """Gives half the width of Welch's t interval, from each side's variance and number of runs."""
    from scipy.special import stdtrit  # a third of a second, which a call with nothing to judge is spared

    variance = sum(spread / runs for spread, runs in sides)
    if not variance:
        return 0
    freedom = 1 / sum((spread / runs / variance) ** 2 / (runs - 1) for spread, runs in sides)
    return float(stdtrit(freedom, 1 - alpha / 2)) * math.sqrt(variance)
