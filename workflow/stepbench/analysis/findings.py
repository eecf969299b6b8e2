"""Holds what a sweep found. `analysis.judgement` makes it once, and all output for people comes from it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from stepbench.analysis.row import Row
from stepbench.analysis.search.state import SearchState, gain
from stepbench.analysis.statistics import Speedup
from stepbench.records import Experiment, Pair, Plan


@dataclass(frozen=True)
class Gain:
    """Holds the speed-up that one change of a ladder or a search is worth."""

    pair: Pair
    with_it: Row
    without_it: Row
    speedup: Speedup | None


@dataclass(frozen=True)
class Conclusion:
    """Answers what to do about an experiment, or about one of its baselines."""

    kind: Literal["recommended", "most_promising", "search_without_a_winner", "no_verdict"]
    row: Row | None = None
    search: SearchState | None = None


@dataclass(frozen=True)
class Findings:
    experiment: Experiment
    rows: list[Row]
    gains: list[Gain]
    plan: Plan = field(repr=False)
    searches: list[SearchState] = field(default_factory=list)

    @property
    def main_rows(self) -> list[Row]:
        """Gives all rows, or in a search those that its conclusions are about."""
        if not self.searches:
            return self.rows
        named = {row for each in self.searches for row in (each.baseline, each.finalist, *each.leaner)}
        return [row for row in self.rows if row in named]

    @cached_property
    def conclusions(self) -> list[Conclusion]:
        """Gives one for each recommended point or search, or else one that says why there is none."""
        found = [Conclusion("recommended", row) for row in self.rows if row.recommended]
        found += [
            Conclusion("search_without_a_winner", search=each) for each in self.searches if not each.winner
        ]
        if found:
            return found
        return [Conclusion("most_promising", self.ranked[0]) if self.ranked else Conclusion("no_verdict")]

    @cached_property
    def ranked(self) -> list[Row]:
        """Lists the sound points that have a verdict and are not recommended, the most promising first."""
        judged = [row for row in self.rows if row.speedup and not (row.is_wrong or row.recommended)]
        return sorted(
            judged, key=lambda row: (row.verdict != "faster", row.verdict != "inconclusive", -gain(row))
        )
