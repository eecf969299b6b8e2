"""Whole sweeps of the fake program, from the config to the report. Its fake clock takes no time."""

import dataclasses
from pathlib import Path

import pytest

from stepbench import records
from stepbench.analysis.judgement import judge, storage
from stepbench.analysis.stored_results import StoredResults, seconds_of
from stepbench.analysis.tables.build import tables
from stepbench.report import wording
from stepbench.report.build import write_report
from stepbench.store import Store
from sweeps import measure, plan_config, table

SEARCH = {"halves": [1, 0.5], "hurts": [1, 1.5], "idle": [1, 1.0001], "status": ["ok", "oom"]}


def planned(**experiment):
    return plan_config({"experiments": {"e": {"workload": "fake", **experiment}}})


def test_rounds_end_in_the_verdicts_that_the_step_times_give():
    variants = {"base": {}, "fast": {"step_ms": 50}, "slow": {"step_ms": 125}, "full": {"status": "oom"}}
    measure(plan := planned(settings={"noise": 0.002}, variants=variants))
    write_report(plan, Store())
    rows = table("summary")
    assert [(row["status"], row["verdict"], row["recommended"]) for row in rows] == [
        ("ok", "baseline", ""),
        ("ok", "faster", "true"),
        ("ok", "slower", ""),
        ("oom", "", ""),
    ]
    assert [float(row["speedup"]) for row in rows[:3]] == pytest.approx([1, 2, 0.8], rel=0.01)
    assert "Recommended: 'fast'" in Path("results/summary.md").read_text()


def test_a_budget_of_an_hour_is_kept_by_the_fake_clock():
    settings = {"noise": 0.5, "startup_s": 100}
    findings = measure(
        planned(settings=settings, matrix={"step_ms": [100, 101]}, budget="1h", resolution=0.001)
    )
    spent_s = sum(seconds_of(result) for row in findings.rows for result in (*row.results, row.pilot))
    assert 3600 <= spent_s < 3600 + 2 * 103
    assert findings.rows[1].verdict == "inconclusive"


def test_a_job_that_reads_the_plan_from_a_file_makes_a_report_that_the_planner_takes_as_current():
    plan = plan_config({"experiments": {"e": {"workload": "bert"}}})
    assert any(job.kind == "card" for job in plan.jobs.values())
    records.save(Path("plan.json"), plan)
    planners, jobs = (
        StoredResults.read(each, Store()) for each in (plan, records.load(Path("plan.json"), records.Plan))
    )
    assert planners.manifest() == jobs.manifest()


def test_auto_steps_fill_two_seconds():
    findings = measure(planned(settings={"steps": "auto", "step_ms": 10}, repeats=1))
    assert findings.rows[0].report.window_s == pytest.approx(2)


def test_a_search_keeps_only_the_change_that_helps():
    (state,) = measure(planned(settings={"noise": 0.003}, search=SEARCH)).searches
    assert state.winner.label == "halves=0.5"
    assert state.winner.speedup.ratio == pytest.approx(2, rel=0.01)


@pytest.mark.parametrize("layout", [{"search": SEARCH}, {"ladder": [{"a": 0.5}, {"b": 0.9}]}], ids=str)
def test_stored_findings_come_back_as_they_were(layout):
    measure(plan := planned(settings={"noise": 0.003}, **layout))
    stored = StoredResults.read(plan, Store())
    storage.save(made := judge(stored), stored)
    (loaded,) = storage.load(stored)
    assert tables([loaded]) == tables(made)
    assert wording.conclusions(loaded) == wording.conclusions(made[0])
    with pytest.raises(dataclasses.FrozenInstanceError):
        loaded.rows[0].recommended = True
