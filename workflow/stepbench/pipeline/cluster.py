"""Works out what each of Snakemake's jobs asks of Slurm."""

import functools

from msgspec.structs import replace

from stepbench import passes
from stepbench.analysis.stored_results import StoredResults
from stepbench.launch import slurm
from stepbench.launch.launcher import Launcher
from stepbench.measure import work
from stepbench.measure.rounds import budget_s
from stepbench.measure.runner import Runner
from stepbench.pipeline.frozen import Resources
from stepbench.programs.base import Outcome
from stepbench.records import Failure, Job, Point

_ROUNDS_AT_WORST = 4
"""Counts the pilots and the three rounds that `repeats: auto` runs whatever the budget."""


def record_refusals(stored: StoredResults) -> None:
    """Ends as `unsupported` the jobs that ask for more than the cluster has, which would wait for ever."""
    refusal, runner = functools.cache(slurm.refusal), Runner(stored, Launcher(stored.plan.machine, []))
    left = [
        (job, point) for job in work.all_left(stored) if (point := stored.plan.points[job.point]).allocation
    ]
    # All are asked first, so that a wrong partition stops the sweep before anything is stored.
    answers = [
        refusal(point.allocation, point.nodes, slurm.minutes(_seconds(job, point))) for job, point in left
    ]
    for (job, _), why in zip(left, answers, strict=True):
        if why and job.id not in stored.attempts:
            runner.end(job, Outcome(Failure("unsupported", why)))


def resources(stored: StoredResults, parts: dict[str, list[int]], asks_slurm: bool) -> dict[str, Resources]:
    """Gives each job's resources, by `rule name`. Only `asks_slurm` checks times against Slurm's limits."""
    plan, found = stored.plan, dict[str, Resources]()
    granted = functools.cache(slurm.granted_minutes)
    if asks_slurm:
        slurm.ask_for_whole_memory()

    def request(points: list[Point], seconds: list[float], spare_s: float = 0) -> Resources:
        """Gives one job's resources. A job with no work gets just enough to write its index."""
        allocations = [point.allocation for point in points if point.allocation]
        allocation = replace(allocations[0], gpus=max(each.gpus for each in allocations) if seconds else 0)
        nodes = max(point.nodes for point in points) if seconds else 1
        least, wanted = slurm.minutes(max(seconds, default=0)), slurm.minutes(sum(seconds) + spare_s)
        return slurm.resources(
            allocation, nodes, granted(allocation, nodes, least, wanted) if asks_slurm else wanted
        )

    for name in plan.features:
        user = next(point for point in plan.points.values() if point.features == name)
        assert user.allocation
        one_gpu = replace(
            user, nodes=1, allocation=replace(user.allocation, gpus=min(1, user.allocation.gpus))
        )
        found[f"extract {name}"] = request([one_gpu], [user.timeout_s] * len(parts.get(name, [])))
    for comparison in (each for each in plan.comparisons if plan.points[each.points[0]].allocation):
        for rule in work.RULES:
            jobs = work.foreseen(stored, comparison, rule)
            points = [plan.points[job.point] for job in jobs] or [plan.points[comparison.points[0]]]
            seconds, spare_s = [_seconds(job, plan.points[job.point]) for job in jobs], 0.0
            if rule == "measure" and jobs and plan.experiment(comparison).stopping_rule.is_auto:
                seconds, spare_s = seconds * _ROUNDS_AT_WORST, budget_s(plan, comparison)
            found[f"{rule} {comparison.name}"] = request(points, seconds, spare_s)
    return found


def _seconds(job: Job, point: Point) -> float:
    return passes.of(job).timeouts * point.timeout_s
