"""What is kept, rejected or undecided, and the exit status that follows."""

import json

import jsonschema
import msgspec
import pytest

from stepbench.analysis.decisions import of_the_interval
from stepbench.analysis.judgement import judge
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.report import answers, markdown
from stepbench.report.summary import summary
from stepbench.store import Store
from stored import store_probe, store_runs
from sweeps import ROOT, plan_experiment

STEADY, NOISY = (1, 1.002, 0.998), (1, 1.2, 0.8)


@pytest.mark.parametrize(
    ("low", "high", "to_be_faster", "at_a_gate"),
    [
        (1.1, 1.3, "faster", "faster"),
        (0.99, 1.01, "no_gain", "not_slower"),
        (1.001, 1.015, "no_gain", "not_slower"),
        (0.985, 1.4, "unsettled", "not_slower"),
        (0.975, 1.4, "unsettled", "unsettled"),
        (0.7, 1.015, "no_gain", "unsettled"),
        (0.7, 0.9, "slower", "slower"),
        (None, None, "too_few_runs", "too_few_runs"),
    ],
)
def test_an_interval_decides_only_what_it_rules_out(low, high, to_be_faster, at_a_gate):
    speedup = Speedup(1, low, high, resolution=0.02)
    assert of_the_interval(speedup, "faster") == to_be_faster
    assert of_the_interval(speedup, "not_slower") == at_a_gate


def progress(plan):
    return StoredResults.read(plan, Store())


def stored_pair(speed=2.0, spread=STEADY, probe=None, status="ok", **experiment):
    plan = plan_experiment(variants={"old": {}, "new": {"precision": "bf16"}}, **experiment)
    store_runs(plan, "old", *(100 * each for each in STEADY))
    store_runs(plan, "new", *(100 * speed * each if status == "ok" else status for each in spread))
    for member, options in zip(plan.experiments[0].members, ({}, probe or {}), strict=True):
        for job in (plan.jobs[name] for name in member.jobs):
            if job.kind in ("trail", "parity", "twin"):
                store_probe(plan, job, **options)
    return progress(plan)


def answer_for(**case):
    stored = stored_pair(**case)
    return answers.of_a_sweep(stored, judge(stored), pending=0)


@pytest.mark.parametrize(
    ("case", "decision", "status"),
    [
        ({}, "keep", 0),
        ({"speed": 1}, "keep", 0),
        ({"speed": 0.8}, "reject", 1),
        ({"speed": 1, "spread": NOISY}, "undecided", 3),
        ({"probe": {"gradient": 1.5}}, "reject", 1),
        ({"probe": {"status": "crashed"}}, "undecided", 3),
        ({"probe": {"status": "oom"}}, "undecided", 3),
        ({"status": "oom"}, "reject", 1),
    ],
    ids=str,
)
def test_a_gate_passes_only_on_evidence(case, decision, status):
    answer = answer_for(fail_on="slower", **case)
    (point,) = answer.points
    assert (point.point, point.decision, answer.exit_status) == ("new", decision, status)
    assert bool(answer.problems) == bool(status)
    schema = json.loads((ROOT / "docs/answer.schema.json").read_text())
    jsonschema.validate(json.loads(msgspec.json.encode(answer)), schema)


@pytest.mark.parametrize(
    ("case", "decision"),
    [
        ({}, "keep"),
        ({"speed": 1}, "reject"),
        ({"speed": 0.8}, "reject"),
        ({"speed": 1, "spread": NOISY}, "undecided"),
        ({"probe": {"status": "oom"}}, "undecided"),
    ],
    ids=str,
)
def test_without_a_gate_only_a_checked_gain_is_kept_and_the_speed_fails_nothing(case, decision):
    answer = answer_for(**case)
    assert (answer.points[0].decision, answer.exit_status) == (decision, 0)


def test_a_gate_takes_no_other_baseline_for_one_that_could_not_run():
    variants = {"old": {}, "new": {"batch": 4}, "newer": {"batch": 16}}
    plan = plan_experiment(variants=variants, fail_on="slower", parity=False)
    store_runs(plan, "old", "unsupported")
    store_runs(plan, "new", 100, 101, 99)
    store_runs(plan, "newer", 200, 202, 198)
    stored = progress(plan)
    answer = answers.of_a_sweep(stored, judge(stored), pending=0)
    assert [point.decision for point in answer.points[1:]] == ["undecided"] * 2 and answer.exit_status


def test_the_terminal_gives_the_answer_then_the_doubts_then_one_next_step():
    plan = plan_experiment(variants={"old": {}, "new": {"batch": 16}}, parity=False)
    store_runs(plan, "old", 100, 101, 99)
    store_runs(plan, "new", 200, 202, 198, warnings=["a GPU was throttled"])
    lines = summary(judge(progress(plan)), Store().report).strip().splitlines()
    assert lines[0].startswith("'new' is 2.00x faster than 'old' (95% interval 1.9")
    assert lines[1:4] == ["Bear in mind:", "  'new': a GPU was throttled.", "Next: Keep 'new'."]
    assert "step, ms" in lines[5] and "MiB" in lines[5]


def test_the_comment_has_a_few_lines_and_the_chart_has_what_its_action_reads():
    stored = stored_pair(speed=0.8, fail_on="slower")
    findings = judge(stored)
    comment = markdown.comment(findings, answers.of_a_sweep(stored, findings, pending=0))
    first, reason, next_step = filter(None, comment.splitlines())
    assert first == "**stepbench: the gate fails.**" and "at 0.80x" in reason and next_step.startswith("Next")
    assert [(each["name"], each["unit"], each["value"]) for each in answers.benchmark_entries(findings)] == [
        ("test / old", "samples/s", pytest.approx(100, rel=1e-3)),
        ("test / new", "samples/s", pytest.approx(80, rel=1e-3)),
        ("test / new, speed-up", "x", pytest.approx(0.8)),
    ]
