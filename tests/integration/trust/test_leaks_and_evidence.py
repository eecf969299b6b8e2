"""Memory that grows with every step, and switches that made no difference."""

import gc

import pytest

import engines
from habits import Net
from measured import plan_of
from stepbench.analysis.decisions import decisions_of
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.analysis.tables import build
from stepbench.readers import figures
from stepbench.records import Evidence, Figures
from stepbench.report.pages.decisions import decisions
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stepbench.worker import memory
from stored import rows, store_result, store_runs
from sweeps import SUPPORT, supervise


@pytest.fixture(autouse=True)
def frozen_as_in_a_rank():
    """Collecting over torch's own objects takes tenths of a second."""
    gc.freeze()
    yield
    gc.unfreeze()


def leak_of(habit, warmup=2, cap_mb=None):
    return engines.run_task(
        engines.trainer(Net, habit=habit), "timing", warmup, 8, memory_limit_mb=cap_mb
    ).report.leak


@pytest.mark.parametrize(("habit", "least_mb"), [("keeps batches", 0.24), ("keeps graphs", 0.24)])
def test_memory_that_grows_with_every_step_is_found(habit, least_mb):
    assert leak_of(habit).mb_per_step > least_mb


def test_the_step_at_which_it_runs_out_follows_from_what_is_free(monkeypatch):
    monkeypatch.setattr(memory, "free_on_the_host_mb", lambda: 1000)
    assert leak_of("keeps outputs").runs_out_at == pytest.approx(1010, rel=0.03)


def test_a_leak_with_no_room_for_further_steps_is_still_found(monkeypatch):
    monkeypatch.setattr(memory, "peak_mb", lambda device: 496.5)
    assert leak_of("keeps outputs", cap_mb=500).runs_out_at == 14


@pytest.mark.parametrize(
    ("habit", "warmup"), [("", 2), ("", 0), ("longer", 2), ("fills a cache", 2), ("makes cycles", 2)]
)
def test_memory_that_only_settles_is_not_flagged(habit, warmup):
    assert leak_of(habit, warmup) is None


def planned(habit, **experiment):
    settings = {"device": "cpu", "habit": habit, "steps": 4, "warmup_steps": 1}
    return plan_of(f"{SUPPORT}/habits.py:Net", settings=settings, **experiment)


def test_a_faster_point_that_adds_a_leak_is_not_recommended_and_says_why():
    plan = planned("keeps outputs", ladder=[{"doubles": True}])
    baseline, rung = plan.experiments[0].members
    store_runs(plan, baseline, 1e-3, 1e-3)
    measured = supervise(plan, plan.jobs[rung.jobs[0]]).result
    store_result(plan, plan.jobs[rung.jobs[1]], figures=measured.figures)
    leaking = rows(plan)[rung.label]
    assert leaking.leak.mb_per_step == pytest.approx(1, rel=0.05)
    findings = judge(StoredResults.read(plan, Store()))
    assert leaking.verdict == "faster" and not leaking.recommended
    assert [each.ground for each in decisions_of(findings[0])] == ["leaks"]
    (card,) = decisions(findings[0])
    for sentence in (conclusions(findings[0])[0], card.reason):
        assert f"would run out at about step {leaking.leak.runs_out_at:,}" in sentence
    assert (
        dict(zip(*build.tables(findings)["summary"][::2], strict=True))["out_of_memory_step"]
        == leaking.leak.runs_out_at
    )


def states(ladder, habit="", gain=1):
    """Of the baseline and each rung, from a real step of each. Every rung is `gain` times as fast."""
    plan = planned(habit, ladder=ladder)
    for place, member in enumerate(plan.experiments[0].members):
        changes = {name: value for rung in ladder[:place] for name, value in rung.items()}
        trainer = engines.trainer(Net, habit=habit, **changes)
        trainer.step()
        report = engines.described(trainer)
        measured = dict(figures=Figures(100 * gain**place), in_effect=figures.evidence([report]))
        for job in member.jobs:
            store_result(plan, plan.jobs[job], ranks=[report], **measured)
    return [{name: seen.state for name, seen in row.evidence.items()} for row in rows(plan).values()]


@pytest.mark.parametrize(
    ("ladder", "habit"),
    [
        ([{"attention": "math"}], ""),
        ([{"fused_optimizer": True}, {"attention": "math"}], ""),
        ([{"fused_optimizer": True}], "fuses"),
        ([{"idle": True}], ""),
        ([{"doubles": True}, {"idle": True}], ""),
    ],
)
def test_a_switch_that_changed_nothing_from_the_baseline_has_no_effect(ladder, habit):
    (switch,) = ladder[-1]
    assert states(ladder, habit)[-1][switch] == "no_effect"


def test_a_switch_whose_effect_the_baseline_has_too_does_not_act_beside_another():
    found = states([{"doubles": True, "fused_optimizer": True}], "fuses")
    assert found[1]["fused_optimizer"] == "no_effect"


def test_only_what_differs_from_the_baseline_acted():
    ladder = [{"precision": "bf16"}, {"fused_optimizer": True}, {"doubles": True}]
    baseline, *_, top = states([*ladder, {"activation_checkpointing": True}])
    assert set(baseline.values()) == {"in_effect"} and top.pop("attention") == "in_effect"
    assert set(top.values()) == {"acted"} and len(top) == 4


@pytest.mark.parametrize(("in_baseline", "state"), [(False, "acted"), (True, "no_effect")])
def test_a_switch_of_ours_that_changes_no_operator_is_believed_unless_the_baseline_shows_the_same(
    in_baseline, state
):
    plan = planned("", ladder=[{"deterministic": True}])
    trainer = engines.trainer(Net, habit="")
    trainer.step()
    report, seen = engines.described(trainer), {"deterministic": Evidence("acted", "the flag is set")}
    for member, in_effect in zip(
        plan.experiments[0].members, [seen if in_baseline else {}, seen], strict=True
    ):
        for job in member.jobs:
            store_result(plan, plan.jobs[job], ranks=[report], figures=Figures(100), in_effect=in_effect)
    _, rung = rows(plan).values()
    assert rung.evidence["deterministic"].state == state


def test_a_switch_that_acts_outside_torch_is_not_accused():
    assert states([{"idle": True}], gain=2)[1]["idle"] == "unverified"
