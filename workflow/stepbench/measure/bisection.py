"""Chooses by bisection which commit to measure next, on the way to the first that is slower."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from stepbench.analysis.statistics import Speedup

Finding = Literal["good", "slower", "passed over"]
_COARSEST = 0.1


@dataclass
class Bisection:
    parents: dict[str, list[str]]
    """Gives the parents of each commit from the good one to the bad one, which is last. Parents go first."""
    found: dict[str, Finding] = field(default_factory=dict)

    def suspects(self) -> list[str]:
        """Lists the commits that may be the first slower one. The last is the earliest known to be slower."""
        bits = self._suspected()
        return [commit for place, commit in enumerate(self.parents) if bits >> place & 1]

    def next(self) -> str | None:
        """Gives the unmeasured commit that halves the suspects best, or None if none is left."""
        bits, open_ones = self._suspected(), [each for each in self.suspects()[:-1] if each not in self.found]
        count = bits.bit_count()
        return min(
            open_ones, key=lambda each: abs(2 * (self._reach[each] & bits).bit_count() - count), default=None
        )

    def last_good_before(self, commit: str, good: str) -> str:
        """Gives the nearest ancestor that is no suspect: the parent, unless that was passed over."""
        suspects = set(self.suspects())
        while commit in suspects:
            commit = next(each for each in self.parents[commit] if each in self.parents or each == good)
        return commit

    def _suspected(self) -> int:
        bits = self._reach[next(reversed(self.parents))]
        for commit, finding in self.found.items():
            bits &= {"slower": self._reach[commit], "good": ~self._reach[commit]}.get(finding, -1)
        return bits

    @cached_property
    def _reach(self) -> dict[str, int]:
        """Gives for each commit a bit mask of itself and its ancestors."""
        reach: dict[str, int] = {}
        for place, (commit, parents) in enumerate(self.parents.items()):
            reach[commit] = 1 << place
            for parent in parents:
                reach[commit] |= reach.get(parent, 0)
        return reach


def resolution(whole: Speedup) -> float:
    """Gives a resolution of about a quarter of the whole loss. A finer one wastes rounds on good commits."""
    return max(whole.resolution, min(_COARSEST, round((1 - whole.ratio) / 4, 3)))


def finding(speedup: Speedup, whole: Speedup) -> Finding:
    """Judges a commit against the good one. An unsettled one is good if it clearly lacks half the loss."""
    if speedup.low is None or speedup.high is None:
        return "passed over"
    if speedup.verdict == "slower" and speedup.ratio < 1 - speedup.resolution:
        return "slower"
    return (
        "good" if speedup.verdict != "inconclusive" or speedup.low > math.sqrt(whole.ratio) else "passed over"
    )
