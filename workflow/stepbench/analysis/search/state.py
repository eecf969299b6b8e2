"""Holds how a search stands: its history, what it does next, and a row for each set-up that it has tried."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from stepbench import passes
from stepbench.analysis.row import Row
from stepbench.analysis.search.history import (
    BASELINE,
    LESS_MEMORY,
    Change,
    History,
    SearchSpace,
    Setup,
)
from stepbench.analysis.search.policy import SearchDecision
from stepbench.analysis.statistics import (
    LOOKS,
    MOST_REPEATS,
    MOST_ROUNDS,
)
from stepbench.analysis.statuses import what_happened
from stepbench.analysis.stored_results import StoredResults
from stepbench.passes.parity import ParityPass, Probing
from stepbench.records import FAILURES, Experiment, Job, Member, Search


@dataclass(frozen=True)
class SearchState:
    """Holds the state of one search, which covers one cell of the matrix or the whole experiment."""

    search: Search
    members: dict[Setup, Member]
    rows: dict[Setup, Row]
    """The rows of the baseline and of the set-ups that have a run."""
    space: SearchSpace
    history: History
    decision: SearchDecision

    @property
    def baseline(self) -> Row:
        return self.rows[BASELINE]

    @property
    def finalist(self) -> Row | None:
        """Gives its row once the search has ended, whether or not it was confirmed."""
        return (
            self.rows[self.decision.finalist] if self.decision.finalist and not self.decision.step else None
        )

    @property
    def winner(self) -> Row | None:
        return self.finalist if self.decision.has_won else None

    @property
    def obstacle(self) -> str:
        """Says why nothing can be set against the baseline, or gives an empty text."""
        probes = (last.result for job, last in self.baseline.passes if job.kind == Probing.kind)
        failed = (
            f"its parity pass {what_happened(each.status)}: {each.reason}"
            for each in probes
            if each.status in FAILURES
        )
        return self.baseline.flaw or next(failed, "")

    def label(self, change: Change) -> str:
        return self.search.axes[change[0]].labels[change[1]]

    @cached_property
    def leaner(self) -> list[Row]:
        """Gives the set-ups that are slower than the winner and need less memory than any faster one."""
        found = [first := self.winner or self.baseline]
        sound = (row for row in self.rows.values() if row.baseline and gain(row) and not row.flaw)
        for row in sorted(sound, key=lambda row: -gain(row)):
            least_mb = LESS_MEMORY * (found[-1].compared_memory_mb or 0)
            if gain(row) < gain(first) and 0 < (row.compared_memory_mb or 0) < least_mb:
                found.append(row)
        return found[1:]

    def in_order(self) -> list[Row]:
        """Lists the baseline, the finalist, the others from the fastest on, and then those ruled out."""
        return sorted(
            self.rows.values(),
            key=lambda row: (row is not self.baseline, row is not self.finalist, bool(row.flaw), -gain(row)),
        )


def gain(row: Row) -> float:
    return row.speedup.ratio if row.speedup else float(row.baseline is row)


def setups_by_cell(members: list[Member]) -> list[dict[Setup, Member]]:
    cells: dict[int, dict[Setup, Member]] = {}
    for member in members:
        cells.setdefault(member.group, {})[_setup(member.choices)] = member
    return list(cells.values())


@cache
def _setup(choices: tuple[int, ...]) -> Setup:
    return Setup((axis, choice) for axis, choice in enumerate(choices) if choice)


def space_of(experiment: Experiment, members: dict[Setup, Member]) -> SearchSpace:
    search, rule = experiment.search, experiment.stopping_rule
    assert search
    return _space(
        tuple(members),
        frozenset((place, choice) for place, axis in enumerate(search.axes) for choice in axis.slow),
        rule.whole_budget_s / len({member.group for member in experiment.members}),
        rule.resolution,
        MOST_ROUNDS if rule.budget_s is None else MOST_REPEATS,
        search.repeats and max(search.repeats, LOOKS[0]),
    )


_space = lru_cache(maxsize=32)(SearchSpace)
"""Caches each `SearchSpace`, since its table takes a while and each round asks for it again."""


def parity_jobs(stored: StoredResults, member: Member) -> list[Job]:
    return [job for name in member.jobs if isinstance(passes.of(job := stored.plan.jobs[name]), ParityPass)]
