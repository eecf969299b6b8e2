"""Holds a search's set-ups, and what is known of them."""

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepbench.analysis.statistics import unbroken
from stepbench.records import Stage

Change = tuple[int, int]
"""Holds the index of a setting in the search, and the index of a value other than its first."""
Setup = frozenset[Change]
BASELINE: Setup = frozenset()
SLOW_START_S = 60
"""What a first compilation is taken to cost, until one has been seen."""
LESS_MEMORY = 0.95
"""A set-up saves memory only if it needs less than this share of another's peak."""


class Trial(NamedTuple):
    """Records one run of a set-up."""

    setup: Setup
    round: str
    stage: Stage
    rate: float | None
    seconds: float
    """The run's cost. A point's first run also bears the pilot and the tuning that came before it."""
    is_split: bool = False


@dataclass(frozen=True)
class SearchSpace:
    setups: tuple[Setup, ...]
    """All set-ups that can be run."""
    slow: frozenset[Change]
    """The changes that compile or tune for long before their first step."""
    budget_s: float
    resolution: float
    most_rounds: int
    fixed_rounds: int | None = None

    @cached_property
    def changes(self) -> list[Change]:
        return sorted(BASELINE.union(*self.setups))

    @cached_property
    def table(self) -> NDArray[np.bool_]:
        """Gives a mask of shape [setups, changes] that says which set-up has which change."""
        return np.array([[change in setup for change in self.changes] for setup in self.setups])

    def containing(self, part: Iterable[Change]) -> NDArray[np.bool_]:
        return np.all(self.table[:, [self.changes.index(change) for change in part]], axis=1)

    @cached_property
    def places(self) -> dict[Setup, int]:
        return {setup: place for place, setup in enumerate(self.setups)}


@dataclass
class History:
    trials: list[Trial] = field(default_factory=list)
    """The trials of each set-up are in the order in which they ran."""
    failed: set[Setup] = field(default_factory=set)
    """The set-ups that crashed, ran out of memory, had no effect or get no verdict."""
    parity: dict[Setup, bool] = field(default_factory=dict)
    """Says, for each set-up whose parity passes have ended, whether nothing speaks against it."""
    parity_s: float = 0
    memory_mb: dict[Setup, float] = field(default_factory=dict)
    doubt: dict[Setup, float] = field(default_factory=dict)
    """Gives the part of each set-up's margin against the baseline that no round takes away."""
    rounding: dict[Setup, float] = field(default_factory=dict)
    """Holds for each set-up the log of what the last printed digit of its rate may hide."""

    @cached_property
    def tried(self) -> set[Setup]:
        return {trial.setup for trial in self.trials} | self.failed

    @property
    def spent_s(self) -> float:
        return self.parity_s + sum(trial.seconds for trial in self.trials)

    def of(self, *stages: Stage) -> list[Trial]:
        return [trial for trial in self.trials if trial.stage in stages]

    def ratios(self, setup: Setup, other: Setup, *stages: Stage) -> list[float]:
        """Gives the ratio of their throughputs for each round of these stages that both ran in."""
        trials = [trial for trial in self.of(*stages) if trial.rate]
        theirs = {trial.round: trial for trial in trials if trial.setup == other}
        pairs = (
            (each, theirs[each.round]) for each in trials if each.setup == setup and each.round in theirs
        )
        return unbroken([((a.rate or 0) / (b.rate or 1), a.is_split or b.is_split) for a, b in pairs])


class Prices:
    """Estimates what another run of a set-up would take, in seconds."""

    def __init__(self, trials: Iterable[Trial], slow: Collection[Change]) -> None:
        first: dict[Setup, float] = {}
        self._last: dict[Setup, float] = {}
        for trial in (trial for trial in trials if trial.rate):
            first.setdefault(trial.setup, trial.seconds)
            self._last[trial.setup] = trial.seconds
        self._plain = first.get(BASELINE, 0)
        self._least = dict.fromkeys(slow, self._plain + SLOW_START_S)
        for setup, seconds in sorted(first.items(), key=lambda entry: -entry[1]):
            self._least |= dict.fromkeys(setup, seconds)

    def of(self, setup: Setup) -> float:
        if setup in self._last:
            return self._last[setup]
        return max([self._plain, *(self._least.get(change, 0) for change in setup)])

    def of_all(self, space: SearchSpace) -> NDArray[np.float64]:
        prices = (space.table * [self._least.get(change, 0) for change in space.changes]).max(
            1, initial=self._plain
        )
        prices = prices.astype(float)
        prices[[space.places[setup] for setup in self._last]] = list(self._last.values())
        return prices


def chances(space: SearchSpace, failed: Collection[Setup], passed: Collection[Setup]) -> NDArray[np.float64]:
    """Gives each set-up's chance to pass. A failure is blamed on its smallest parts not yet cleared."""
    found = np.ones(len(space.setups))
    for failure in failed:
        if not any(other < failure and not any(other < each for each in passed) for other in failed):
            blame = np.mean([space.containing(suspect) for suspect in _suspects(failure, passed)], axis=0)
            is_cured = np.any([space.containing(each) for each in passed if failure < each], axis=0)
            found *= np.where(is_cured, 1, 1 - blame)
    for setup in (*passed, *failed):
        found[space.places[setup]] = setup not in failed
    return found


def _suspects(failure: Setup, passed: Collection[Setup]) -> list[Setup]:
    for size in (1, 2):
        parts = map(frozenset, itertools.combinations(failure, size))
        if suspects := [part for part in parts if not any(part <= each for each in passed)]:
            return suspects
    return [failure]


def with_change(setup: Setup, change: Change) -> Setup:
    return frozenset(each for each in setup if each[0] != change[0]) | {change}
