"""Implements `stepbench profile`. It launches the script itself, to print each finding as it comes."""

from contextlib import ExitStack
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
from stepbench.records import Values
from stepbench.records.diagnosis import Diagnosis
from stepbench.report import diagnosis as printing
from stepbench.store import Attempt, Store, log_path
from stepbench.worker.diagnosis.protocol import Trials


def diagnose(config: Values, out: Console) -> Values:
    """Measures afresh, prints what it finds, and gives the findings as a JSON value."""
    store = Store()
    with ExitStack() as at_exit:
        at_exit.enter_context(store.exclusive())
        plan = make_plan(load_config(generated_config.save("profile.yaml", config, Path.cwd())), probe())
        make_scratch(store, plan, at_exit)
        ((member,),), (point,) = [each.members for each in plan.experiments], plan.points.values()
        stored = StoredResults(plan, store, dict(plan.jobs))
        runner = Runner(stored, at_exit.enter_context(Launcher(plan.machine, [point])))

        sampled = runner.run(sampling := Sampling.job(point.id))
        if sampled.result.status != "ok":
            raise InputError(f"the script cannot be profiled: {_failure(sampled)}")
        row, found = (
            Row(member, point, [(sampling, sampled)], [], Categories()),
            Sampling.read(sampled.folder),
        )
        printing.print_time(out, row, found)

        out.print("\nIt runs again now, with one suspect taken away at a time.")
        trials = _try_cures(runner, row, found)
        named = causes.causes_of(found, trials.trials, is_on_gpu=row.device != "cpu")
        printing.print_causes(out, named, found)
        for sentence in trials.left_out:
            out.print(sentence, soft_wrap=True)
        if trials.peak:
            printing.print_memory(out, trials.peak)

        (capture,) = work.planned(plan, plan.comparisons[0], "profile")
        if profile.is_unread(runner.run(capture), plan):
            work.parse(runner, capture)
        if (captured := stored.attempts[capture.id]).result.status != "ok":
            out.print(f"\nIts kernels are not shown: {_failure(captured)}.", soft_wrap=True)
        printing.print_kernels(out, replace(row, passes=[(capture, captured)]))
    return printing.as_json(named, found, member.label)


def _try_cures(runner: Runner, row: Row, found: Diagnosis) -> Trials:
    assert row.survey
    # A cure spoils the training, so what the script saves meanwhile must never reach the user's disk.
    may_really_save = bool(row.point.ours("writes"))
    cures = [] if may_really_save else causes.cures_to_try(found)
    attempt = runner.run(Curing.job(row.point.id, row.survey, cures))
    trials = Curing.read(attempt.folder)
    if not trials.is_complete:
        why = f" ({_failure(attempt)})" if attempt.result.status != "ok" else ""
        trials.left_out.append(f"The script ended before all cures were tried and its memory was seen{why}.")
    if may_really_save:
        trials.left_out.append("No cure was tried, since `--writes` lets the script really save.")
    return trials


def _failure(attempt: Attempt) -> str:
    return f"{attempt.result.status}: {attempt.result.reason}; see {log_path(attempt.folder, 0)}"
