"""A search's stored runs -> its history, how it stands, and a row for each set-up that it has tried."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache

from stepbench import passes
from stepbench.analysis import attribution, objections, scripts
from stepbench.analysis.parity import references
from stepbench.analysis.row import Row
from stepbench.analysis.search.history import (
    BASELINE,
    LESS_MEMORY,
    Change,
    History,
    SearchSpace,
    Setup,
    Trial,
)
from stepbench.analysis.search.policy import SearchDecision, decision
from stepbench.analysis.statistics import (
    ALPHA_OF_A_LOOK,
    LOOKS,
    MOST_REPEATS,
    MOST_ROUNDS,
    Speedup,
    TestConfig,
    paired,
)
from stepbench.analysis.stored_results import StoredResults, seconds_of
from stepbench.passes.parity import Probing
from stepbench.readers.figures import worst_parity
from stepbench.records import FAILURES, Experiment, Job, Member, Parity, Search

CRASHED_ONCE = "one of its runs crashed, and is left out"


@dataclass
class SearchState:
    """Of one cell of the matrix, or of the whole experiment."""

    search: Search
    members: dict[Setup, Member]
    rows: dict[Setup, Row]
    """The baseline's, and those of the set-ups that have a run."""
    space: SearchSpace
    history: History = field(default_factory=History)
    decision: SearchDecision = field(default_factory=SearchDecision)

    @property
    def baseline(self) -> Row:
        return self.rows[BASELINE]

    @property
    def finalist(self) -> Row | None:
        """Once the search has ended, whether or not it was confirmed."""
        return (
            self.rows[self.decision.finalist] if self.decision.finalist and not self.decision.step else None
        )

    @property
    def winner(self) -> Row | None:
        return self.finalist if self.decision.has_won else None

    @property
    def obstacle(self) -> str:
        """Why nothing can be set against the baseline."""
        probes = (last.result for job, last in self.baseline.passes if job.kind == Probing.kind)
        failed = (
            f"its parity pass is {each.status}: {each.reason}" for each in probes if each.status in FAILURES
        )
        return self.baseline.flaw or next(failed, "")

    def label(self, change: Change) -> str:
        return self.search.axes[change[0]].labels[change[1]]

    @cached_property
    def leaner(self) -> list[Row]:
        """The set-ups that are slower than the winner and need less memory than any faster one."""
        found = [first := self.winner or self.baseline]
        sound = (row for row in self.rows.values() if row.baseline and not row.flaw)
        for row in sorted(sound, key=lambda row: -gain(row)):
            least_mb = LESS_MEMORY * (found[-1].peak_memory_mb or 0)
            if gain(row) < gain(first) and 0 < (row.peak_memory_mb or 0) < least_mb:
                found.append(row)
        return found[1:]

    def in_order(self) -> list[Row]:
        """The baseline, the finalist, the others from the fastest on, and those that were ruled out."""
        return sorted(
            self.rows.values(),
            key=lambda row: (row is not self.baseline, row is not self.finalist, bool(row.flaw), -gain(row)),
        )


def gain(row: Row) -> float:
    return row.speedup.ratio if row.speedup else float(row.baseline is row)


def searches(
    progress: StoredResults, experiment: Experiment, members: list[Member], row_of: Callable[[Member], Row]
) -> list[SearchState]:
    cells: dict[int, dict[Setup, Member]] = {}
    for member in members:
        cells.setdefault(member.group, {})[_setup(member.choices)] = member
    return [_state(progress, experiment, cell, row_of) for cell in cells.values()]


@cache
def _setup(choices: tuple[int, ...]) -> Setup:
    return Setup((axis, choice) for axis, choice in enumerate(choices) if choice)


_terms = lru_cache(maxsize=32)(SearchSpace)
"""Its table takes a while, and each round asks for it again."""


def parity_jobs(progress: StoredResults, member: Member) -> list[Job]:
    return [job for name in member.jobs if isinstance(passes.of(job := progress.plan.jobs[name]), Probing)]


def _state(
    progress: StoredResults,
    experiment: Experiment,
    members: dict[Setup, Member],
    row_of: Callable[[Member], Row],
) -> SearchState:
    search, effort, begun = experiment.search, experiment.effort, progress.begun()
    assert search
    space = _terms(
        tuple(members),
        frozenset((place, choice) for place, axis in enumerate(search.axes) for choice in axis.slow),
        effort.whole_budget_s / len({member.group for member in experiment.members}),
        effort.resolution,
        MOST_ROUNDS if effort.budget_s is None else MOST_REPEATS,
        search.repeats and max(search.repeats, LOOKS[0]),
    )
    made = {
        setup: _forgiving(row_of(member))
        for setup, member in members.items()
        if member.point in begun or not setup
    }
    rows = {setup: row for setup, row in made.items() if not setup or _is_tried(row, search)}
    objections.examined(list(rows.values()))
    state = SearchState(search, members, rows, space)
    history = state.history
    history.trials = [trial for setup, row in rows.items() for trial in _trials(setup, row, search)]
    _judge(state)
    for setup, row in rows.items():
        row.parity = worst_parity(result.parity for result in row.results)
        if row.runs and (why := _flaw(row)):
            history.failed.add(setup)
            row.flaw = why
        elif row.peak_memory_mb:
            history.memory_mb[setup] = row.peak_memory_mb
        history.rounding[setup] = row.rounding
    _check_parity(progress, experiment, state)
    state.decision = decision(space, history)
    if state.finalist:
        state.finalist.speedup = state.decision.speedup
        state.finalist.recommended = state.decision.has_won
    return state


def _forgiving(row: Row) -> Row:
    """One crash may be the machine's. A set-up is ruled out by it only if that was how it was first tried."""
    crashes = [run for run in row.runs if run[1].result.status == "crashed"]
    if len(crashes) != 1 or not (round := crashes[0][1].result.round):
        return row
    if len(row.runs) == 1 and round.stage == "explore":
        return row
    note = f"{CRASHED_ONCE}: {crashes[0][1].result.reason}"
    return replace(row, runs=[run for run in row.runs if run is not crashes[0]], notes=[*row.notes, note])


def _is_tried(row: Row, search: Search) -> bool:
    """A run that never started has no round."""
    return any(run.round.search_id == search.id if run.round else run.status != "ok" for run in row.results)


def _trials(setup: Setup, row: Row, search: Search) -> Iterator[Trial]:
    before = (last.result for job, last in row.passes if passes.of(job).rule in (None, "prepare"))
    extra_s = sum(map(seconds_of, before))
    for result in row.results:
        if (round := result.round) and round.stage and round.search_id == search.id:
            rate = result.figures.samples_per_s if result.figures and result.status == "ok" else None
            yield Trial(setup, round.id, round.stage, rate, seconds_of(result) + extra_s, round.is_split)
            extra_s = 0


def _judge(state: SearchState) -> None:
    """The finalist's figure is replaced by that of its fresh rounds."""
    if not (baseline := state.baseline).can_be_judged:
        return
    sound = {setup: row for setup, row in state.rows.items() if row.can_be_judged}
    for setup, row in sound.items():
        row.baseline = baseline
        ratios = state.history.ratios(setup, BASELINE, "explore", "weigh", "confirm") if setup else []
        test = TestConfig(
            state.space.resolution, ALPHA_OF_A_LOOK, len(sound), row.rounding + baseline.rounding
        )
        if len(ratios) >= LOOKS[0]:
            row.speedup = paired(ratios, test)
        elif ratios:
            row.speedup = Speedup(statistics.geometric_mean(ratios), rounds=len(ratios))
    attribution.attribute(list(sound.values()))


def _flaw(row: Row) -> str:
    if row.status != "ok":
        return f"{row.status}: {row.reason}"
    if row.objection:
        return f"it gets no verdict: {row.objection.why}"
    if row.parity and row.is_wrong:
        return f"parity: {row.parity.state}: {row.parity.detail}"
    if row.leak and row.baseline and not row.baseline.leak:
        return str(row.leak)
    # A workload's own switch may act outside torch, which only its timings can show.
    idle = (
        f"no_effect: {name}: {seen.seen}"
        for name, seen in row.changes_seen.items()
        if seen.state == "nothing_to_act_on" or (seen.state == "no_effect" and attribution.is_ours(name, row))
    )
    return next(idle, "")


def _check_parity(progress: StoredResults, experiment: Experiment, state: SearchState) -> None:
    history, baseline = state.history, state.baseline
    for setup, row in state.rows.items():
        ended = [progress.result(job.id) for job in parity_jobs(progress, row.member)]
        history.parity_s += sum(seconds_of(result) for result in ended if result)
        if not setup or not row.baseline or setup in history.failed:
            continue
        if not all([*ended, *(progress.result(job.id) for job in parity_jobs(progress, baseline.member))]):
            row.parity = row.parity or Parity("not checked", "a search checks only its finalists")
            continue
        references.check(progress.plan, experiment, [baseline, row])
        scripts.withdraw_miscounted([row])
        row.flaw = _flaw(row)
        history.parity[setup] = not row.flaw
