"""What is kept, rejected or undecided, and the exit status that follows."""

import json
from pathlib import Path
from unittest.mock import MagicMock, Mock

import jsonschema
import msgspec
import pytest

from repositories import commit, git
from stepbench.analysis import scripts
from stepbench.analysis.decisions import of_the_interval
from stepbench.analysis.judgement import judge
from stepbench.analysis.shortcuts import of_an_early_stop, with_the_length_checked
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Parity, Survey
from stepbench.report import answers, markdown
from stepbench.report.summary import summary
from stepbench.store import Store, results_folder
from stored import store_probe, store_result, store_runs
from sweeps import ROOT, plan_config, plan_experiment, problems_of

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


@pytest.mark.parametrize("label", ["old", "new"])
def test_a_gate_is_undecided_if_only_the_anchored_passes_could_be_made(label):
    plan = plan_experiment(variants={"old": {}, "new": {"precision": "bf16"}}, fail_on="slower")
    for member in plan.experiments[0].members:
        store_runs(plan, member.label, *(100 * each for each in STEADY))
        for job in (plan.jobs[name] for name in member.jobs):
            has_crashed = (member.label, job.kind) == (label, "trail")
            if job.kind in ("trail", "parity", "twin"):
                store_probe(plan, job, status="crashed" if has_crashed else "ok")
    answer = answers.of_a_sweep(stored := progress(plan), judge(stored), pending=0)
    assert answer.exit_status == 3 and f"the parity pass of '{label}' crashed" in answer.points[0].reason


@pytest.mark.parametrize(
    ("case", "way_out"),
    [({"probe": {"status": "oom"}}, "--no-parity"), ({"speed": 1, "spread": (1, 1.02, 0.98)}, "resolution=")],
)
@pytest.mark.parametrize("fail_on", [None, "slower"])
def test_no_next_step_says_how_to_weaken_a_gate(case, way_out, fail_on):
    (point,) = answer_for(fail_on=fail_on, **case).points
    assert point.decision == "undecided" and (way_out in point.next_step) == (fail_on is None)


@pytest.mark.parametrize("case", [{"speed": 1, "spread": NOISY}, {"probe": {"status": "oom"}}], ids=str)
def test_asking_again_cures_neither_a_fixed_number_of_runs_nor_a_failed_check(case):
    (point,) = answer_for(fail_on="slower", **case).points
    assert (point.decision, point.ask_again) == ("undecided", False)


def test_an_inconclusive_point_that_passes_a_gate_is_called_no_slower():
    (point,) = answer_for(fail_on="slower", speed=1.08, spread=(1, 1.035, 0.965)).points
    assert point.verdict == "inconclusive"
    assert point.reason.startswith("'new' is no slower than 'old', within 2%: it is between")


@pytest.mark.parametrize(
    ("ours", "theirs", "is_objected_to"),
    [
        ("it raised AttributeError", "", True),
        ("it raised AttributeError", "it raised AssertionError", True),
        ("it ended early under fast-forward", "", True),
        ("it raised AssertionError", "it raised AssertionError", False),
        ("", "it raised AttributeError", False),
    ],
)
def test_a_point_that_breaks_off_unlike_its_baseline_gets_no_verdict(ours, theirs, is_objected_to):
    rows = [Mock(survey=Survey(5, 20, 20, 500, None, 1, stopped_by=why)) for why in (theirs, ours)]
    assert [row for row, _ in of_an_early_stop(rows)] == rows[1:] * is_objected_to


@pytest.mark.parametrize(("step_ms", "is_said"), [(1.4, True), (20, False)])
def test_a_note_says_where_the_hooks_are_a_large_part_of_the_step(step_ms, is_said):
    row = MagicMock(step_ms=step_ms, objection=None, survey=None)
    assert any("make it look slower" in str(note) for note in scripts.notes(row)) == is_said


def test_a_gate_names_its_commits_and_the_edits_that_they_lack():
    git("init", "--initial-branch=main")
    head = commit(train="")
    Path("train.py").write_text("raise SystemExit(1)")
    matrix, settings = {"commit": ["main", "HEAD"]}, {"command": ["python", "train.py"]}
    plan = plan_experiment("script", settings=settings, matrix=matrix, fail_on="slower", parity=False)
    for label in ("commit=main", "commit=HEAD"):
        store_runs(plan, label, 100, 101, 99)
    answer = answers.of_a_sweep(stored := progress(plan), findings := judge(stored), pending=0)
    (point,) = answer.points
    assert point.commit == head and f"HEAD was {head[:10]}" in markdown.comment(findings, answer)
    assert set(point.doubts) == {
        "It ran as it was committed, without your edits to train.py.",
        "It is the same commit as the baseline.",
    }


def test_a_pass_that_a_crash_held_up_is_no_problem_of_its_own():
    plan = plan_experiment(profile=["torch"], parity=False)
    store_runs(plan, "baseline", "crashed", reason="planted")
    first_run = next(job for job in plan.jobs.values() if job.id in progress(plan).attempts)
    (profile,) = (job for job in plan.jobs.values() if job.kind == "profile")
    store_result(plan, profile, "crashed", reason="not started", blocked_by=first_run.id)
    found = problems_of(progress(plan))
    assert [("planted" in each, "not started" in each) for each in found] == [(True, False), (False, False)]


def test_the_command_that_repeats_a_failure_names_the_same_results(monkeypatch):
    monkeypatch.setenv(results_folder.CHOSEN, "my gate")
    assert "--results 'my gate' --config retry=failed`" in answer_for(status="crashed").points[0].next_step


def test_an_import_gets_a_decision_even_if_it_is_the_baseline_of_another():
    for name in "abc":
        Path(name).write_text(name)
    imports = {"a": {"log": "a"}, "b": {"log": "b", "against": "a"}, "c": {"log": "c", "against": "b"}}
    plan = plan_config({"imports": imports})
    for name in "abc":
        store_runs(plan, name, 100)
    answer = answers.of_a_sweep(stored := progress(plan), judge(stored), pending=0)
    assert [(each.point, each.baseline) for each in answer.points] == [("b", "a"), ("c", "b")]
    assert "repeats" not in answer.points[0].next_step


@pytest.mark.parametrize(
    ("given", "baseline_ends", "state"),
    [
        (None, 1000, "not checked"),
        (1000, 1000, "not checked"),
        (9000, None, "not checked"),
        (400, 1000, "pass"),
    ],
)
def test_a_given_length_excuses_an_early_end_only_if_the_baseline_does_not_keep_to_it(
    given, baseline_ends, state
):
    row, baseline = (
        Mock(total_steps=given or end, survey=Mock(total_steps=end, steps_seen=end or 1000))
        for end in (100, baseline_ends)
    )
    assert with_the_length_checked(Parity("pass", ""), row, baseline).state == state


def test_the_comment_leads_with_what_fails_the_gate_and_has_the_baselines_doubts():
    others = {"workload": "fake", "variants": {f"v{n}": {"n": n} for n in range(6)}}
    variants = {"old": {"n": 10}, "noisy": {"n": 11}, "slow": {"n": 12}}
    gate = {"workload": "fake", "variants": variants, "fail_on": "slower"}
    plan = plan_config({"repeats": 3, "experiments": {"others": others, "gate": gate}})
    for label in others["variants"]:
        store_runs(plan, label, 100, 101, 99)
    store_runs(plan, "old", 100, 101, 99, warnings=["a GPU was throttled"])
    store_runs(plan, "noisy", 100, 120, 80)
    store_runs(plan, "slow", 50, 50.4, 49.6)
    findings = judge(stored := progress(plan))
    lines = markdown.comment(findings, answers.of_a_sweep(stored, findings, pending=0)).splitlines()
    assert lines[2].startswith("- gate: 'slow'") and lines[3] == "  - Of the baseline: A GPU was throttled."
    assert lines[-1].startswith("Next: Drop the change")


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
    assert reason.endswith("A step takes 12.50 ms, against 10.00 ms.")
    assert [(each["name"], each["unit"], each["value"]) for each in answers.benchmark_entries(findings)] == [
        ("test / old", "samples/s", pytest.approx(100, rel=1e-3)),
        ("test / new", "samples/s", pytest.approx(80, rel=1e-3)),
        ("test / new, speed-up", "x", pytest.approx(0.8)),
    ]
