"""Decides which runs come next, and in which order."""

import functools
from collections import Counter
from dataclasses import dataclass, replace

from stepbench import passes
from stepbench.analysis import pairing
from stepbench.analysis.judgement.races import ready_to_compare
from stepbench.analysis.judgement.searches import awaited_parity_jobs, search_states
from stepbench.analysis.row import Row, groups, row_of
from stepbench.analysis.search.history import BASELINE
from stepbench.analysis.search.state import SearchState
from stepbench.analysis.statistics import MOST_REPEATS, MOST_ROUNDS, is_precise
from stepbench.analysis.stopping import needs_another_round
from stepbench.analysis.stored_results import StoredResults, seconds_of
from stepbench.passes.timing import Timing
from stepbench.readers.categories import Categories
from stepbench.records import Comparison, Experiment, Job, Plan, Round, Stage, digest

SHORT_S = 120
MOST_SHORT_ROUNDS = 50
"""Rounds so cheap that they have taken less than SHORT_S go on to this many."""
_categories = functools.cache(Categories)


@dataclass(frozen=True)
class RoundPlan:
    """Describes the next round of the points that share a baseline."""

    runs: list[tuple[Row, Job]]
    """Lists the runs in the order in which they start."""
    confirms: str | None = None
    ended: tuple[Job, ...] = ()
    """Holds the round's runs that ended before an interrupt."""
    stage: Stage | None = None
    search_id: str = ""
    passes: tuple[Job, ...] = ()
    """A search runs these in place of a round."""

    @property
    def jobs(self) -> list[Job]:
        return [*self.passes, *(job for _, job in self.runs)]

    @property
    def id(self) -> str:
        return digest(sorted(job.id for job in (*self.ended, *(job for _, job in self.runs))))

    @property
    def round(self) -> Round:
        return Round(
            self.id,
            confirms=self.confirms,
            stage=self.stage,
            search_id=self.search_id,
            size=len(self.ended) + len(self.runs),
            is_split=bool(self.ended),
            seed=self._seed,
            repeats=self.runs[0][0].stopping_rule.repeats if self.runs else None,
        )

    @property
    def _seed(self) -> int:
        """A point that is added later meets the baseline under new seeds, and not its runs of another day."""
        first, *others = {job.repeat for job in (*self.ended, *(job for _, job in self.runs))}
        return MOST_REPEATS + 1 + int(self.id, 16) % 2**31 if others else first


def rows_of(stored: StoredResults, comparison: Comparison) -> list[Row]:
    experiment, categories = stored.plan.experiment(comparison), _categories()
    members = stored.in_play(stored.plan.members(comparison))
    rows = [row_of(stored, experiment, member, categories) for member in members]
    return ready_to_compare(rows, experiment)


def searches_of(stored: StoredResults, comparison: Comparison) -> list[SearchState]:
    """Gives the state of each search in a comparison. The list is empty unless the experiment is a search."""
    if not (experiment := stored.plan.experiment(comparison)).search:
        return []
    return search_states(stored, experiment, stored.plan.members(comparison), _categories())


def next_round(stored: StoredResults, comparison: Comparison) -> list[RoundPlan]:
    """Gives the next round plan of each group of points. The list is empty once the comparison is done."""
    return _rest_of_a_round(stored, comparison) or _new_round(stored, comparison)


def _rest_of_a_round(stored: StoredResults, comparison: Comparison) -> list[RoundPlan]:
    """Gives the rest of an interrupted round, so that the sweep keeps to the course it would have taken."""
    experiment = stored.plan.experiment(comparison)
    members = stored.in_play(stored.plan.members(comparison)) if experiment.stopping_rule.is_auto else []
    runs = [
        (job, last, last.result.round)
        for member in members
        for job in stored.jobs_of(experiment, member)
        if (last := stored.attempts.get(job.id)) and last.result.round
    ]
    if not runs:
        return []
    *_, latest = max(runs, key=lambda run: (run[1].result.finished, run[0].repeat))
    ended = [(job, last) for job, last, round in runs if round.id == latest.id]
    if len(ended) >= latest.size:
        return []
    before, jobs = stored.without({str(last.folder) for _, last in ended}), tuple(job for job, _ in ended)
    return [
        replace(each, runs=[(row, job) for row, job in each.runs if job not in jobs], ended=jobs)
        for each in _new_round(before, comparison)
        if each.id == latest.id
    ]


def _new_round(stored: StoredResults, comparison: Comparison) -> list[RoundPlan]:
    experiment = stored.plan.experiment(comparison)
    if experiment.layout in ("imports", "search"):
        return [
            _searching(stored, experiment, each)
            for each in searches_of(stored, comparison)
            if each.decision.step
        ]
    rows = rows_of(stored, comparison)
    by_phase = sorted(groups(rows), key=lambda group: group[0].point.phase)
    if not experiment.stopping_rule.is_auto:
        return [round_plan for group in by_phase if (round_plan := _fixed(stored, group)).runs]
    most = most_rounds(stored.plan, comparison, rows)
    return [round_plan for group in by_phase if (round_plan := _auto(stored, experiment, group, most)).runs]


def budget_s(plan: Plan, comparison: Comparison) -> float:
    rule = plan.experiment(comparison).stopping_rule
    return _share(plan, comparison, rule.allotments * rule.whole_budget_s)


def most_rounds(plan: Plan, comparison: Comparison, rows: list[Row]) -> int:
    """Gives how many rounds an undecided point may reach after the time spent so far; 0 past the budget."""
    if (seconds := spent_s(plan, comparison, rows)) >= budget_s(plan, comparison):
        return 0
    rule = plan.experiment(comparison).stopping_rule
    if rule.budget_s is not None:
        return MOST_REPEATS
    is_short = seconds < _share(plan, comparison, rule.allotments * SHORT_S)
    return min(MOST_REPEATS, rule.allotments * (MOST_SHORT_ROUNDS if is_short else MOST_ROUNDS))


def _share(plan: Plan, comparison: Comparison, seconds: float) -> float:
    """Divides an experiment's time equally among its comparisons, which may run side by side."""
    return seconds / sum(each.experiment == comparison.experiment for each in plan.comparisons)


def spent_s(plan: Plan, comparison: Comparison, rows: list[Row]) -> float:
    """Gives the time spent on a comparison.

    That leaves out what another experiment spent on a shared point, and a baseline's rounds with points of
    earlier sweeps. In a loop over many edits, those would use up the budget of each later one.
    """
    shared = {point for other in plan.comparisons if other.name != comparison.name for point in other.points}
    in_round = Counter(result.round.id for row in rows for result in row.results if result.round)

    def counts(row: Row, round: Round | None) -> bool:
        if round and in_round[round.id] > 1:
            return True
        return row.point.id not in shared and not (round and round.size > 1)

    return sum(
        seconds_of(result)
        for row in rows
        for result in (*row.results, *filter(None, [row.pilot]))
        if counts(row, result.round)
    )


def _searching(stored: StoredResults, experiment: Experiment, state: SearchState) -> RoundPlan:
    step, jobs = state.decision.step, stored.plan.jobs
    assert step
    members = [state.members[setup] for setup in (BASELINE, *step.setups)]
    first = [
        jobs[name] for member in members for name in member.jobs if passes.of(jobs[name]).rule == "prepare"
    ]
    if not step.stage:
        first += awaited_parity_jobs(
            stored, experiment, state.baseline, [state.rows[each] for each in step.setups]
        )
    if left := tuple({job.id: job for job in first if job.id not in stored.attempts}.values()):
        return RoundPlan([], passes=left)
    rows = [row_of(stored, experiment, member, _categories()) for member in members]
    runs = [(row, _next_run(stored, row)) for row in rows]
    confirms = members[-1].point if step.stage == "confirm" else None
    return RoundPlan(
        _shuffled(runs, runs[0][1].repeat), confirms, stage=step.stage, search_id=state.search.id
    )


def _fixed(stored: StoredResults, group: list[Row]) -> RoundPlan:
    """Plans a round for fixed `repeats`, or the rest of one. A run that fills an earlier gap stands alone."""
    planned = ((row, stored.plan.jobs[job]) for row in group for job in row.member.jobs)
    left = [(row, job) for row, job in planned if passes.of(job).is_run and job.id not in stored.attempts]
    repeat = min((job.repeat for _, job in left), default=0)
    ended = tuple(job for row in group for job, _ in row.runs if job.repeat >= repeat)
    runs = _shuffled([(row, job) for row, job in left if job.repeat == repeat], repeat)
    return RoundPlan(runs, ended=ended if all(job.repeat == repeat for job in ended) else ())


def _auto(stored: StoredResults, experiment: Experiment, group: list[Row], most: int) -> RoundPlan:
    """Plans a round for `repeats: auto`. Failed points drop out. A lost run is redone, even over budget."""
    sound = [row for row in group if row.can_be_judged or not row.runs]
    owed = {row for row in group if _lost_a_run(stored, experiment, row)}
    wanted = owed | {row for row in sound if _counted_runs(row) < pairing.LEAST_ROUNDS}
    confirms = None
    if most and sound and all(row.runs for row in sound):
        undecided, confirms = _undecided(experiment, sound, most, _spans_machines(experiment, group))
        wanted |= undecided
    if wanted & set(sound):
        wanted.add(sound[0])
        # The rung below a new one runs too, since the two must share rounds from the start.
        fresh = {row.point.id for row in wanted if len(row.runs) < pairing.LEAST_ROUNDS}
        below = {pair.without_it for pair in experiment.pairs if pair.with_it in fresh}
        wanted |= {row for row in sound if row.point.id in below}
    runs = [(row, _next_run(stored, row)) for row in group if row in wanted]
    return RoundPlan(_shuffled(runs, runs[0][1].repeat if runs else 0), confirms)


def _undecided(
    experiment: Experiment, sound: list[Row], most: int, spans_machines: bool
) -> tuple[set[Row], str | None]:
    """Gives the points that need another round, and the one that it would confirm as the best."""
    baseline, *others = sound
    stopping_rule, by_point = experiment.stopping_rule, {row.point.id: row for row in sound}
    speedups = {row: pairing.compare(row, baseline, len(others), at_last_look=True) for row in others}
    pairs = [(row, baseline, speedups[row]) for row in others] + [
        (row, other, pairing.compare(row, other, at_last_look=True))
        for pair in experiment.pairs
        if (row := by_point.get(pair.with_it))
        and (other := by_point.get(pair.without_it))
        and other is not baseline
    ]
    wanted = set[Row]()
    for row, other, found in pairs:
        if needs_another_round(
            found, len(pairing.ratios(row, other)), most, row.has_too_few_digits_beside(other)
        ):
            wanted |= {row, other}
    if spans_machines:  # where the other side's runs cannot be waited for
        wanted |= {
            row
            for row in sound
            if len(row.rates) < most and not is_precise(row.rates, stopping_rule.resolution)
        }

    best = pairing.best(
        {row: speedups[row] for row in others if row.member.work == baseline.member.work}, baseline
    )
    if best and pairing.is_confirmed(best, baseline):
        return wanted, best.point.id
    begun = [row for row in others if any(round.confirms == row.point.id for round, _ in row.rounds.values())]
    if going_on := [row for row in begun if row in wanted or not pairing.is_confirmed(row, baseline)]:
        return wanted | {going_on[0]}, going_on[0].point.id
    is_ripe = best and speedups[best].rounds >= pairing.LEAST_ROUNDS and best not in wanted
    if best and is_ripe and pairing.may_be_luck(best, speedups):
        return wanted | {best}, best.point.id
    return wanted, None


def _counted_runs(row: Row) -> int:
    return len(row.race.finishes) if row.race else row.turns.sound_runs


def _spans_machines(experiment: Experiment, group: list[Row]) -> bool:
    return sum(member.group == group[0].member.group for member in experiment.members) > len(group)


def _lost_a_run(stored: StoredResults, experiment: Experiment, row: Row) -> bool:
    """Says whether the point has lost a run to damage, to deletion, or to `retry=failed`."""
    known = [job for job in stored.jobs_of(experiment, row.member) if passes.of(job).is_run]
    return max(job.repeat for job in known) > len(row.runs)


def _next_run(stored: StoredResults, row: Row) -> Job:
    ended = {job.repeat for job, _ in row.runs}
    first = next(job for name in row.member.jobs if passes.of(job := stored.plan.jobs[name]).is_run)
    return Timing.job(first.point, min(set(range(1, len(ended) + 2)) - ended), first.needs)


def _shuffled(runs: list[tuple[Row, Job]], repeat: int) -> list[tuple[Row, Job]]:
    """Shuffles odd rounds and reverses them in even ones, so drift cannot favour a point thrice running."""
    return sorted(runs, key=lambda run: digest([run[1].point, (repeat - 1) // 2]), reverse=repeat % 2 == 0)
