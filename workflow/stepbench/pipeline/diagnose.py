"""Implements `stepbench profile`. It launches the script itself, to print each finding as it comes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from rich.console import Console

from stepbench.analysis import causes
from stepbench.analysis.row import Row
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.launch.launcher import Launcher
from stepbench.measure import work
from stepbench.measure.runner import Runner
from stepbench.passes import profile
from stepbench.passes.diagnosis import Curing, Sampling
from stepbench.pipeline.scratch import make_scratch
from stepbench.plan import generated_config
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.readers.categories import Categories
from stepbench.records import Job, Plan, Values
from stepbench.records.answer import Answer
from stepbench.records.diagnosis import Diagnosis
from stepbench.report import diagnosis as printing
from stepbench.store import Attempt, Store, log_path
from stepbench.worker.diagnosis.protocol import Trials


def diagnose(config: Values, out: Console) -> Answer:
    """Measures afresh, and prints what it finds."""
    with Store().exclusive(), runner_of(config) as runner:
        stored, plan = runner.stored, runner.stored.plan
        sampled = runner.run(sampling := Sampling.job(next(iter(plan.points))))
        if sampled.result.status != "ok":
            raise InputError(f"the script cannot be profiled: {failure_of(sampled)}")
        row, found = row_of(plan, sampling, sampled), Sampling.read(sampled.folder)
        printing.print_phases(out, row, found)
        printing.print_lines(out, found)

        out.print("\nIt runs again now, to measure its memory and what any fix would gain.")
        trials = _try_cures(runner, row, found)
        printing.print_syncs(out, trials.syncs, found)
        named = causes.causes_of(found, trials, is_on_gpu=row.device != "cpu")
        printing.print_causes(out, named, found, row)
        for sentence in trials.left_out:
            out.print(sentence, soft_wrap=True)
        if trials.peak:
            printing.print_memory(out, trials.peak, row)

        (capture,) = work.planned(plan, plan.comparisons[0], "profile")
        if profile.is_unread(runner.run(capture), plan):
            work.parse(runner, capture)
        if (captured := stored.attempts[capture.id]).result.status != "ok":
            out.print(f"\nIts kernels are not shown: {failure_of(captured)}.", soft_wrap=True)
        printing.print_kernels(out, replace(row, passes=[(capture, captured)]))
        printing.print_next_step(out, named)
    return Answer(findings=printing.as_findings(named, found, row))


@contextmanager
def runner_of(config: Values) -> Iterator[Runner]:
    """Plans a config with one point, and gives what runs its jobs. Take the lock on the results first."""
    store = Store()
    with ExitStack() as at_exit:
        plan = make_plan(load_config(generated_config.save("profile.yaml", config, Path.cwd())), probe())
        make_scratch(store, plan, at_exit)
        launcher = at_exit.enter_context(Launcher(plan.machine, list(plan.points.values())))
        yield Runner(StoredResults(plan, store, dict(plan.jobs)), launcher)


def row_of(plan: Plan, job: Job, attempt: Attempt) -> Row:
    return Row(plan.experiments[0].members[0], plan.points[job.point], [(job, attempt)], [], Categories())


def _try_cures(runner: Runner, row: Row, found: Diagnosis) -> Trials:
    assert row.survey
    # A cure spoils the training, so what the script saves meanwhile must never reach the user's disk.
    may_really_save = bool(row.point.ours("writes"))
    cures = [] if may_really_save else causes.cures_to_try(found)
    attempt = runner.run(Curing.job(row.point.id, row.survey, cures))
    trials = Curing.read(attempt.folder)
    if not trials.is_complete:
        why = f" ({failure_of(attempt)})" if attempt.result.status != "ok" else ""
        trials.left_out.append(f"The script ended before all fixes were tried{why}.")
    if may_really_save:
        trials.left_out.append("No fix was tried, since `--writes` lets the script really save.")
    return trials


def failure_of(attempt: Attempt) -> str:
    return f"{attempt.result.status}: {attempt.result.reason}; see {log_path(attempt.folder, 0)}"
