"""What each point is checked against, in a sweep and across two. Probes are real, timings made up."""

import contextlib
import csv
import shutil
from pathlib import Path

import pytest
import torch
from accelerate import Accelerator

import engines
from changes import Changed, scaled_gradient
from engines import CPU
from stepbench import passes
from stepbench.analysis import regression
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.launch.launcher import Launcher
from stepbench.measure.runner import Runner
from stepbench.programs.base import Outcome
from stepbench.records import Figures, Machine, RankReport, Request, Steps
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stepbench.training.probe.steps import ProbedTrainer
from stepbench.training.probe.trail import TrailedTrainer
from stepbench.training.trainer import Trainer
from stepbench.worker.context import Context
from stored import rows, store_result, store_runs
from sweeps import MACHINE, ROOT, SUPPORT, labels, plan_experiment, problems_of, shell, stepbench, supervise

SETTINGS = {"device": "cpu", "short_batches": False, "parity_steps": 5}


def planned(machine=MACHINE, settings=None, **experiment):
    shutil.copy(SUPPORT / "changes.py", "mine.py")
    return plan_experiment("mine.py:Changed", machine, settings=SETTINGS | (settings or {}), **experiment)


def probe_here(plan, job, workload):
    point = job.stand_in or plan.points[job.point]
    store_result(plan, job)
    settings, context = workload.Settings.model_validate(point.settings), Context(0, 1, CPU)

    def build(**instead):
        return Trainer(workload(settings, context), Accelerator(cpu=True), **instead)

    kind, folder = passes.of(job), Store().latest(job).folder
    engine = TrailedTrainer(build()) if job.kind == "trail" else ProbedTrainer(build, kind.is_twin)
    channel = engines.run_task(engine, kind.task, steps=job.steps[1], folder=folder)
    kind.conclude(Request(job, point, str(folder), "."), Outcome(workers=[channel.report]))


def swept(workload=Changed, fails=lambda job: False, **experiment):
    """Each point is twice as fast as the one before."""
    plan = planned(**experiment)
    Store().save_plan(plan)
    for number, label in enumerate(labels(plan)):
        store_runs(plan, label, *(rate * 2**number for rate in (100, 101, 99)))
    for job in (job for job in plan.jobs.values() if passes.of(job).rule == "parity"):
        if fails(job):
            store_result(plan, job, "oom", reason="planted")
        elif plan.points[job.point].ranks > 1:
            supervise(plan, job)
        else:
            probe_here(plan, job, workload)
    return plan


def said(plan):
    return conclusions(judge(StoredResults.read(plan, Store()))[0])[0]


@pytest.mark.parametrize(("change", "state"), [("chunked loss", "pass"), ("label smoothing", "fail")])
def test_a_switch_that_comes_with_other_work_is_checked_at_that_work(change, state):
    plan = swept(variants={"a": {}, "b": {"batch": 4, "change": change}})
    row = rows(plan)["b"]
    assert (row.parity.state, row.recommended) == (state, state == "pass")
    assert row.parity_reference == "its work under the baseline's switches"


def test_a_later_point_with_the_baselines_switches_saves_the_stand_in():
    plan = swept(variants={"a": {}, "b": {"batch": 4, "change": "negated"}, "c": {"batch": 4}})
    assert not any(job.stand_in for job in plan.jobs.values())
    _, b, c = rows(plan).values()
    assert (b.parity.state, b.parity_against, c.parity.state) == ("fail", c, "not checked")


def test_work_that_does_not_fit_without_its_switch_is_not_checked():
    variants = {"a": {}, "b": {"batch": 16, "activation_checkpointing": True}}
    plan = swept(variants=variants, fails=lambda job: job.stand_in)
    assert (
        said(plan).startswith("'b' is 2.00x faster than 'a', unverified") and not rows(plan)["b"].recommended
    )
    assert "not checked: its work under the baseline's switches ran out of memory: planted" in said(plan)
    assert not problems_of(StoredResults.read(plan, Store()))


def test_a_twin_that_does_not_fit_leaves_fixed_limits_and_a_note():
    plan = swept(variants={"a": {}, "b": {"precision": "bf16"}}, fails=lambda job: job.kind == "twin")
    row = rows(plan)["b"]
    assert row.parity.detail == "5 steps within the fixed limits of bf16"
    assert "its fp32 twin ran out of memory, so parity has fixed limits" in row.notes


@pytest.mark.parametrize(("weighs", "state"), [("rows", "pass"), ("tokens", "fail")])
@pytest.mark.parametrize(
    "split",
    [{"accumulation": 2}, pytest.param({"devices": 2}, marks=pytest.mark.slow)],
    ids=["steps", "ranks"],
)
def test_another_split_of_the_global_batch_shows_a_mean_of_means(split, weighs, state):
    plan = swept(
        settings={"weighs": weighs}, variants={"whole": {"batch": 8}, "split": {"batch": 4, **split}}
    )
    whole, row = rows(plan).values()
    assert (row.parity.state, row.parity_against) == (state, whole), row.parity.detail
    assert ("mean of means" in said(plan)) is (state == "fail")


def test_a_split_that_reads_other_rows_is_not_accused():
    class Skipping(Changed):
        def rows(self):
            self.settings.seed = self.settings.batch
            return super().rows()

    plan = swept(Skipping, variants={"whole": {"batch": 8}, "split": {"batch": 4, "accumulation": 2}})
    assert "not checked: it splits the global batch of 'whole' another way, but its steps hold other" in said(
        plan
    )


def test_a_rung_is_checked_against_the_rung_before():
    class Drifting(Changed):
        """Each rung is within bf16's bias of the baseline, and not of the other."""

        def loss(self, model, batch):
            loss = super().loss(model, batch)
            is_narrow = torch.is_autocast_enabled("cpu")
            return scaled_gradient(loss, 1 + is_narrow * (0.005 if self.settings.deterministic else -0.005))

    plan = swept(Drifting, ladder=[{"precision": "bf16"}, {"deterministic": True}])
    _, below, top = rows(plan).values()
    assert (below.parity.state, top.parity.state, top.parity_against) == ("pass", "fail", below)


def test_what_is_recommended_without_a_check_says_so_everywhere():
    why = "it changes the work itself, in batch, global_batch"
    swept(variants={"a": {}, "b": {"batch": 16}})
    done = stepbench("report")
    with Path("results/tables/summary.csv").open() as file:
        _, line = csv.DictReader(file)
    assert (line["recommended"], line["parity"], line["reason"]) == ("true", "not checked", why)
    for text in (" ".join(done.stdout.split()), Path("results/report.html").read_text()):
        assert f"was not checked: {why}" in text


@pytest.mark.parametrize(
    ("workload", "experiment", "why"),
    [
        (
            "command",
            {"settings": shell("echo ips: 1")},
            "cannot see the gradients and updates of a `command`",
        ),
        ("bert", {"parity": False}, "`parity: false`"),
    ],
)
def test_points_without_a_parity_pass_are_not_checked(workload, experiment, why):
    plan = plan_experiment(workload, variants={"a": {}, "b": {"env": {"X": "1"}}}, **experiment)
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "b", 200, 202, 198)
    assert said(plan).startswith("Recommended") and "not checked" in said(plan) and why in said(plan)


@pytest.mark.parametrize(
    ("settings", "count"),
    [({}, 25), ({"steps": 2}, 12), ({"steps": 1000}, 64), ({"steps": "auto"}, 25), ({"parity_steps": 3}, 3)],
)
def test_the_steps_cover_the_timed_window(settings, count):
    plan = plan_experiment(settings=settings)
    assert {job.steps for job in plan.jobs.values() if passes.of(job).rule == "parity"} == {(0, count)}


def test_parity_steps_changes_no_timed_run():
    before, after = (set(plan_experiment(settings=given).jobs) for given in ({}, {"parity_steps": 40}))
    assert {name.split("-")[1] for name in before ^ after} == {"trail4", "parity4", "twin4"}
    with pytest.raises(InputError, match="parity_steps"):
        plan_experiment(settings={"parity_steps": 0})


def sweep_of(folder, change, **options):
    class Edited(Changed):
        def model(self):
            self.settings.change = change
            return super().model()

    Path(folder).mkdir()
    with contextlib.chdir(folder):
        swept(Edited, **options)
    return regression.Sweep.open(Path(folder))


@pytest.mark.parametrize(
    ("change", "status", "note"),
    [
        ("negated", 1, "at step 1 the loss is -"),
        ("sign flips", 1, "at step 5 the gradient"),
        ("chunked loss", 0, ""),
    ],
)
def test_new_code_is_compared_with_the_old(change, status, note):
    found = regression.compare(sweep_of("old", ""), sweep_of("new", change), 0.03)
    assert found.outcome()[0] == status
    assert found.matches[0].maths.state == ("fail" if status else "pass")
    assert note in found.matches[0].maths.detail


def test_another_machines_other_weights_are_no_regression_and_no_pass():
    old, new = sweep_of("old", ""), sweep_of("new", "other start", machine=Machine("Other CPU", 1))
    status, sentence = regression.compare(old, new, 0.03).outcome()
    assert (status, "do not rule out" in sentence) == (3, True)


@pytest.mark.parametrize(("factor", "status"), [(-1, 1), (2, 1), (1.02, 0)])
def test_without_probes_the_timed_losses_show_a_gross_change(factor, status):
    sweeps = []
    for name, scale in (("old", 1), ("new", factor)):
        Path(name).mkdir()
        with contextlib.chdir(name):
            Store().save_plan(plan := plan_experiment(parity=False))
            steps = Steps(1, [10.0] * 4, [scale * loss for loss in (3.0, 2.8, 2.9, 2.6)])
            for job, rate in zip(plan.jobs.values(), (100, 101, 99), strict=True):
                store_result(plan, job, figures=Figures(rate, 10), ranks=[RankReport(0, steps=steps)])
        sweeps.append(regression.Sweep.open(Path(name)))
    found = regression.compare(*sweeps, 0.03)
    assert (found.outcome()[0], found.matches[0].maths.state) == (status, "fail" if status else "not checked")


@pytest.mark.slow
def test_gradients_that_are_summed_over_ranks_fail_the_pass():
    variants = {"mean": {}, "sum": {"env": {"FAULT": "sum"}}, "narrow": {"allreduce_dtype": "bf16"}}
    plan = plan_experiment(settings={"devices": 2, "device": "cpu", "parity_steps": 4}, variants=variants)
    for point in plan.points.values():
        point.task, point.env["PYTHONPATH"] = "tasks:Summing", f"{SUPPORT}:{ROOT / 'workflow'}"
    with Launcher(plan.machine, list(plan.points.values())) as site:
        runner = Runner(StoredResults.read(plan, Store()), site)
        for job in (job for job in plan.jobs.values() if passes.of(job).rule == "parity"):
            runner.run(job)
    for label, rate in zip(variants, (100, 300, 200), strict=True):
        store_runs(plan, label, rate, rate + 1, rate + 2)
    mean, summed, narrow = rows(plan).values()
    assert (mean.parity, summed.parity.state, narrow.parity.state) == (None, "fail", "pass")
    assert summed.parity.errors["gradients"] == pytest.approx(1, rel=1e-3)
    assert (summed.verdict, summed.recommended, narrow.recommended) == ("faster", False, True)
    assert not any("twin" in note for note in narrow.notes)
