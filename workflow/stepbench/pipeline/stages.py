"""Does the work of each Snakemake rule, with one function for each."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from stepbench import passes, records
from stepbench.analysis.stored_results import StoredResults
from stepbench.launch.launcher import Launcher
from stepbench.measure import work
from stepbench.measure.runner import Runner
from stepbench.passes.base import Rule
from stepbench.pipeline import deadline
from stepbench.pipeline.indexes import Index, asked
from stepbench.pipeline.job import WorkflowJob
from stepbench.records import Job, Result
from stepbench.records.answer import ExitStatus
from stepbench.report import answers, terminal
from stepbench.report.build import Writer
from stepbench.report.standings import standings_of
from stepbench.report.summary import summary

_HEARTBEAT_S = 120
"""A log that is piped gets a line at least this often."""


def extract(job: WorkflowJob) -> None:
    from stepbench.data.extraction import extract_or_record_failure

    for part in job.frozen.parts.get(job.name, []):
        extract_or_record_failure(job.plan, job.plan.features[job.name], part, job.store, job.say, job.show)
    records.save(
        job.store.index(job.rule, job.name),
        Index(made_for=job.name, results=[str(job.store.features(job.name))]),
    )


def measure(job: WorkflowJob) -> None:
    with _runner(job, "measure") as runner, suppress(deadline.TimeIsUp), deadline.enforced():
        comparison = job.plan.comparison(job.name)
        standings, said_at = standings_of(runner.stored, comparison, deadline.seconds_left), time.monotonic()
        job.show(*standings.status())
        for _ in work.run_rounds(runner, comparison, work.Clock(job.deadline)):
            status, left_s = standings.status()
            job.show(status, left_s)
            heartbeat = [f"{job.name}: {status[0]}"] if time.monotonic() - said_at > _HEARTBEAT_S else []
            for line in standings.news() or heartbeat:
                job.say(line)
                said_at = time.monotonic()


def run_passes(job: WorkflowJob, rule: Rule) -> None:
    with _runner(job, rule) as runner, suppress(deadline.TimeIsUp), deadline.enforced():
        for each in work.run_passes(runner, job.plan.comparison(job.name), rule, work.Clock(job.deadline)):
            job.show([runner.stored.describe(each)])


def tables(job: WorkflowJob) -> None:
    with _writer(job, "tables/*.csv", f"index/{job.store.findings.name}") as writer:
        writer.tables()


def plots(job: WorkflowJob) -> None:
    with _writer(job, "plots/*") as writer:
        writer.plots()


def report(job: WorkflowJob) -> None:
    store = job.store
    files = (store.report, store.summary, store.answer, store.comment, store.benchmark)
    with _writer(job, *(file.name for file in files), "best/*.yaml") as writer:
        writer.page()
        job.say(summary(writer.findings, store.report))


def check(job: WorkflowJob) -> None:
    with _writer(job) as writer:
        left = work.all_left(writer.stored.without(job.frozen.stale))
        answer = answers.of_a_sweep(writer.stored, writer.findings, len(left))
        found = answer.problems
        if left and (deadline.seconds_left() or 0) < 0:
            found[-1] = f"the budget is spent, and {found[-1]}"
        if any(last.result.status in ("crashed", "diverged") for _, last in writer.stored.failures()):
            found.append("`--config retry=failed` measures failed runs again")
        if answer.exit_status:
            but = "but the gate is undecided" if answer.exit_status == ExitStatus.UNDECIDED else "but"
            job.say("\n  ".join([f"stepbench: {job.store.report} is written, {but}:", *found]))
            sys.exit(answer.exit_status)


@contextmanager
def _runner(job: WorkflowJob, rule: Rule) -> Iterator[Runner]:
    plan, comparison = job.plan, job.plan.comparison(job.name)
    points = [*comparison.points, *(plan.jobs[card].point for card in comparison.cards)]
    stored = StoredResults.read(plan, job.store, set(points)).without(job.frozen.stale)
    told: set[tuple[str, str]] = set()

    def tell(ended: Job, result: Result) -> None:
        line, cause = terminal.outcome_line(stored, ended, result), (ended.point, result.reason)
        has_failed_itself = result.status != "ok" and not result.blocked_by and passes.of(ended).rule
        if result.search or (has_failed_itself and cause not in told):
            told.add(cause)
            job.say(line)
        else:
            job.note(line)

    with Launcher(plan.machine, [plan.points[point] for point in points], job.frozen.servers) as launcher:
        yield Runner(stored, launcher, on_result=tell)
    results = [
        str(last.folder)
        for name, last in stored.attempts.items()
        if passes.of(stored.jobs[name]).rule == rule
    ]
    records.save(
        job.store.index(rule, job.name), Index(made_for=asked(plan, comparison, rule), results=results)
    )


@contextmanager
def _writer(job: WorkflowJob, *patterns: str) -> Iterator[Writer]:
    stored = StoredResults.read(job.plan, job.store)
    yield Writer(stored, judges=job.rule == "tables")
    files = [str(path) for pattern in patterns for path in sorted(job.store.root.glob(pattern))]
    records.save(job.store.index(job.rule), Index(made_for=stored.manifest(), files=files))
