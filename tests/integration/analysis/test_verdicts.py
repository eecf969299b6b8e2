"""Ladders, parity and recommendations, from made-up runs."""

import numpy as np
import pytest

import stored
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.report.build import write_report
from stepbench.report.wording import conclusions
from stepbench.store import Store
from stored import rows, store_runs
from sweeps import labels, plan_experiment, problems_of, settings_of, shell, supervise

LADDER = [{"precision": "bf16"}, {"attention": "flash"}, {"compile": True}]


def store_probe(plan, label, gradient=1.0, status="ok"):
    trail, twin, own = (plan.jobs[job] for job in rows(plan)[label].member.jobs[-3:])
    stored.store_probe(plan, trail)
    stored.store_probe(plan, twin, gradient)
    return stored.store_probe(plan, own, gradient, status)


def progress(plan):
    return StoredResults.read(plan, Store())


def test_each_change_is_judged_in_order_and_as_the_last_one_added():
    plan = plan_experiment(ladder=LADDER, leave_one_out=True)
    assert labels(plan)[4:] == ["all but precision", "all but attention"]
    assert [settings_of(plan)[4][name] for name in ("precision", "attention", "compile")] == [
        "fp32",
        "flash",
        True,
    ]
    for label, rate in zip(labels(plan), (100, 200, 300, 600, 150, 500), strict=True):
        store_runs(plan, label, rate, rate * 1.01, rate * 0.99)
    (comparison,) = judge(progress(plan))
    assert [
        (gain.pair.kind, gain.pair.change, round(gain.speedup.ratio, 6)) for gain in comparison.gains
    ] == [
        ("rung", "precision=bf16", 2),
        ("rung", "attention=flash", 1.5),
        ("rung", "compile=true", 2),
        ("left_out", "precision=bf16", 4),
        ("left_out", "attention=flash", 1.2),
        ("left_out", "compile=true", 2),
    ]
    assert comparison.rows[3].speedup.ratio == pytest.approx(6)


def test_rungs_stay_within_their_cell_of_the_matrix():
    plan = plan_experiment(ladder=LADDER[:2], matrix={"batch": [2, 4]}, leave_one_out=True)
    batches = [
        {plan.points[point].settings["batch"] for point in (pair.with_it, pair.without_it)}
        for pair in plan.experiments[0].pairs
    ]
    assert batches == [{2}] * 4 + [{4}] * 4


def test_leave_one_out_needs_a_ladder():
    with pytest.raises(InputError, match="needs a `ladder`"):
        plan_experiment(leave_one_out=True)


def test_every_point_is_probed_unless_parity_is_off():
    variants = {"a": {}, "b": {"precision": "bf16"}, "c": {"batch": 2}}
    for parity, expected in ((True, ["a", "b", "c"]), (False, [])):
        plan = plan_experiment(variants=variants, parity=parity)
        assert [label for label, row in rows(plan).items() if "parity" in row.member.jobs[-1]] == expected


@pytest.mark.parametrize(
    ("probe", "state", "opening"),
    [
        ({}, "pass", "Recommended: 'b' is 2.00x faster"),
        ({"gradient": 1.5}, "fail", "Do not use 'b': its mathematics did not hold"),
        ({"gradient": np.nan}, "fail", "Do not use 'b'"),
        ({"status": "oom"}, "not checked", "'b' is 2.00x faster than 'a', unverified"),
        ({"status": "crashed"}, "error", "Do not use 'b': its mathematics could not be checked"),
        (None, None, "'b' is 2.00x faster"),
    ],
)
def test_a_faster_point_is_recommended_only_once_its_parity_passes(probe, state, opening):
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}})
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "b", 200, 202, 198)
    store_probe(plan, "a")
    if probe is not None:
        store_probe(plan, "b", **probe)
    (comparison,) = judge(progress(plan))
    row = comparison.rows[1]
    assert (row.parity and row.parity.state, row.recommended) == (state, state == "pass")
    assert conclusions(comparison)[0].startswith(opening)
    assert bool(problems_of(progress(plan))) is (state in ("fail", "error"))


@pytest.mark.parametrize("holds", [True, False])
def test_the_summary_says_that_the_gate_passes_only_where_the_sweep_does(holds):
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}}, fail_on="slower")
    store_runs(plan, "a", 100, 101, 99)
    store_runs(plan, "b", 200, 202, 198)
    store_probe(plan, "a")
    store_probe(plan, "b", **({} if holds else {"gradient": 1.5}))
    write_report(plan, Store())
    said = Store().summary.read_text()
    assert ("The gate passes" in said, "**The gate fails**: test: Do not use 'b'" in said) == (
        holds,
        not holds,
    )


def test_a_lost_or_damaged_probe_is_made_again():
    plan = plan_experiment(variants={"a": {}, "b": {"precision": "bf16"}}, repeats=1)
    for label in "ab":
        store_runs(plan, label, 100)
        path = store_probe(plan, label)
    assert not progress(plan).due()
    path.write_bytes(path.read_bytes()[:100])
    assert rows(plan)["b"].parity.state == "error"
    assert [job.kind for job in progress(plan).due()] == ["parity"]
    path.unlink()
    assert [job.kind for job in progress(plan).due()] == ["parity"]


def test_a_failed_switch_is_not_recommended_through_a_later_rung():
    plan = plan_experiment(ladder=[{"fused_optimizer": True}, {"compile": True}, {"batch": 16}])
    for label, rate in zip(labels(plan), (100, 200, 300, 400), strict=True):
        store_runs(plan, label, rate, rate * 1.01, rate * 0.99)
    for label, gradient in zip(labels(plan), (1.0, 1.0, 2.0), strict=False):
        store_probe(plan, label, gradient)
    found = list(rows(plan).values())
    assert [row.recommended for row in found] == [False, True, False, False]
    assert found[-1].awaits_parity
    for job in found[-1].member.jobs[3:]:
        stored.store_probe(plan, plan.jobs[job], status="oom" if plan.jobs[job].stand_in else "ok")
    last = list(rows(plan).values())[-1]
    assert (last.parity.state, last.recommended) == ("not checked", False)
    assert "compile has not passed parity" in " ".join(last.notes)


def test_a_rounded_rate_gives_no_false_certainty():
    plan = plan_experiment("command", settings=shell("echo ips: {rate}"), matrix={"rate": [0.12, 0.13]})
    for job in plan.jobs.values():
        supervise(plan, job)
    row = rows(plan)["rate=0.13"]
    assert row.speedup.low <= 1 and row.speedup.high >= 0.135 / 0.115 - 0.01
    assert (row.verdict, "print more digits" in row.notes[0]) == ("inconclusive", True)
