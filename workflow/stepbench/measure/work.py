"""Finds what each rule has left to do for a comparison, and does it."""

import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from stepbench import passes, records
from stepbench.analysis.stored_results import StoredResults
from stepbench.data.shards import part_folder, whole_shard
from stepbench.measure import interleaving, parity_passes
from stepbench.measure.rounds import RoundPlan, next_round, rows_of, searches_of
from stepbench.measure.runner import DEFAULT_STEPS, Runner
from stepbench.passes import profile
from stepbench.passes.base import Rule
from stepbench.passes.parity import Trailing
from stepbench.passes.timing import Pilot
from stepbench.records import Comparison, Job, Plan
from stepbench.store import READING

RULES: tuple[Rule, ...] = ("prepare", "measure", "parity", "profile", "parse")


def planned(plan: Plan, comparison: Comparison, rule: Rule) -> list[Job]:
    """Lists the jobs that the plan has for a comparison and a rule, in the order in which they run."""
    kinds = list(passes.PASSES.values())
    names = [*(job for member in plan.members(comparison) for job in member.jobs), *comparison.cards]
    jobs = [job for name in names if passes.of(job := plan.jobs[name]).rule == rule]
    return sorted(jobs, key=lambda job: kinds.index(passes.of(job)))


def left(stored: StoredResults, comparison: Comparison, rule: Rule) -> list[Job]:
    """Lists a rule's jobs that are still to run. Under `repeats: auto`, only the next round is known."""
    if rule == "measure" and stored.plan.experiment(comparison).stopping_rule.is_auto:
        return [job for round_plan in next_round(stored, comparison) for job in round_plan.jobs]
    spared = _spared(stored, comparison, rule)
    jobs = [
        job
        for job in planned(stored.plan, comparison, rule)
        if job.id not in stored.attempts and job.point not in spared
    ]
    if rule == "parity":
        return parity_passes.needed(stored, comparison, jobs)
    return jobs + unread(stored, comparison) if rule == "parse" else jobs


def _spared(stored: StoredResults, comparison: Comparison, rule: Rule) -> set[str]:
    """Gives the points that a rule skips. A search checks as it goes, and profiles baseline and winner."""
    members = stored.plan.members(comparison)
    if rule == "parity":
        return {member.point for member in members if member.choices}
    has_profiles = rule == "profile" and planned(stored.plan, comparison, rule)
    won = (
        {each.winner.point.id for each in searches_of(stored, comparison) if each.winner}
        if has_profiles
        else set()
    )
    return {member.point for member in members if member.is_on_demand} - won


def foreseen(stored: StoredResults, comparison: Comparison, rule: Rule) -> list[Job]:
    """Lists the jobs left, and for an unfinished search one per kind of data and machine that it may need."""
    plan, jobs = stored.plan, left(stored, comparison, rule)
    if rule in ("measure", "profile") and any(each.decision.step for each in searches_of(stored, comparison)):
        later = (
            (job, plan.points[job.point])
            for job in planned(plan, comparison, rule)
            if job.id not in stored.attempts
        )
        jobs += {(point.features, point.allocation, point.nodes): job for job, point in later}.values()
    return jobs


def all_left(
    stored: StoredResults, jobs_of: Callable[[StoredResults, Comparison, Rule], list[Job]] = left
) -> list[Job]:
    jobs = (job for each in stored.plan.comparisons for rule in RULES for job in jobs_of(stored, each, rule))
    return list({job.id: job for job in jobs}.values())


def unread(stored: StoredResults, comparison: Comparison) -> list[Job]:
    captures = planned(stored.plan, comparison, "profile")
    return [
        job
        for job in captures
        if (last := stored.attempts.get(job.id)) and profile.is_unread(last, stored.plan)
    ]


def missing_parts(stored: StoredResults, jobs: list[Job]) -> dict[str, list[int]]:
    """Gives the parts that the jobs need and that are not extracted yet, by feature set."""
    plan = stored.plan
    points = [plan.points[job.point] for job in jobs if job.id not in stored.attempts]
    for point in points:  # an earlier phase runs again if its checkpoint is gone
        if point.continues:
            points.append(plan.points[point.continues])
    missing = {
        name: [
            part
            for part in range(plan.features[name].parts)
            if not whole_shard(part_folder(stored.store.features(name), part))
        ]
        for name in {point.features for point in points if point.features}
    }
    return {name: parts for name, parts in missing.items() if parts}


@dataclass
class Clock:
    """Tells whether there is time for more before a cluster ends the job."""

    deadline: float | None = None
    """Is a time of `time.monotonic()`."""
    longest_s: float = 0

    def allows(self, work: Callable[[], object]) -> bool:
        """Does the work, unless one as long as the longest so far might not end in time."""
        started = time.monotonic()
        if self.deadline and self.longest_s and started + 1.5 * self.longest_s > self.deadline:
            return False
        work()
        self.longest_s = max(self.longest_s, time.monotonic() - started)
        return True


def run_passes(runner: Runner, comparison: Comparison, rule: Rule, clock: Clock) -> Iterator[Job]:
    """Runs the passes that a rule has left, and yields each job as it begins."""
    stored = runner.stored
    runner.steps = _step_count(stored, comparison)
    for job in _one_after_another(stored, comparison, rule):
        yield job
        if job.id in stored.attempts:
            parse(runner, job)
        elif not clock.allows(functools.partial(runner.run, job)):
            return


def _one_after_another(stored: StoredResults, comparison: Comparison, rule: Rule) -> Iterator[Job]:
    """Yields the jobs left. Which anchored passes those are is known only once the trails have ended."""
    if rule == "parity":
        yield from (job for job in left(stored, comparison, rule) if job.kind == Trailing.kind)
    yield from left(stored, comparison, rule)


def parse(runner: Runner, job: Job) -> None:
    stored = runner.stored
    attempt = stored.attempts[job.id]
    records.save(attempt.folder / READING, profile.read(job, attempt, stored.plan))
    stored.add(job, attempt := stored.store.latest(job) or attempt)
    runner.on_result(job, attempt.result)


def run_rounds(runner: Runner, comparison: Comparison, clock: Clock) -> Iterator[None]:
    """Runs a comparison's rounds until it is done or time is up, and yields after each."""
    stored = runner.stored
    while round_plans := next_round(stored, comparison):
        if first := [job for round_plan in round_plans for job in round_plan.passes]:
            runner.steps = _step_count(stored, comparison)
            if not all(clock.allows(functools.partial(runner.run, job)) for job in first):
                return
            yield
            continue
        if pilots := [job for round_plan in round_plans for job in _pilots(stored, round_plan)]:
            if not all(clock.allows(functools.partial(runner.run, job)) for job in pilots):
                return
            round_plans = next_round(stored, comparison) or round_plans
        runner.steps = _step_count(stored, comparison)
        if not all(clock.allows(functools.partial(_run_round, runner, each)) for each in round_plans):
            return
        yield


def _step_count(stored: StoredResults, comparison: Comparison) -> int:
    return interleaving.step_count(rows_of(stored, comparison)) or DEFAULT_STEPS


def _pilots(stored: StoredResults, round_plan: RoundPlan) -> list[Job]:
    rows = [row for row, _ in round_plan.runs]
    for_turns = _may_take_turns(stored, round_plan) and not interleaving.objection(rows)
    return [
        Pilot.job(job)
        for row, job in round_plan.runs
        if not (row.pilot or row.program.is_surveyed or row.point.race_setup)
        and (for_turns or (row.point.has_auto_steps and not row.rates))
    ]


def _may_take_turns(stored: StoredResults, round_plan: RoundPlan) -> bool:
    """Says whether a round may be interleaved. A single round gives no interval, so it is spared pilots."""
    if len(round_plan.runs) < 2:
        return False
    row, _ = round_plan.runs[0]
    repeats = sum(passes.of(stored.plan.jobs[job]).is_run for job in row.member.jobs)
    return row.stopping_rule.is_auto or repeats > 1


def _run_round(runner: Runner, round_plan: RoundPlan) -> None:
    jobs = dict(round_plan.runs)
    takes_turns = _may_take_turns(runner.stored, round_plan)
    interleave = (
        interleaving.interleave_plan(list(jobs), runner.steps)
        if takes_turns
        else interleaving.InterleavePlan()
    )
    round = replace(round_plan.round, why_not=interleave.why_not)
    if interleave.together:
        together = [jobs[row] for row in interleave.together]
        if why := runner.run_in_turns(
            together, replace(round, in_turns=True), interleave.turns, interleave.host_mb
        ):
            round = replace(round, why_not=why, was_crowded=True)
    for job in jobs.values():
        if job.id not in runner.stored.attempts:
            runner.run(job, round)
