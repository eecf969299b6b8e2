"""What an import makes of a profile or a log."""

import json
from pathlib import Path

import pytest

from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.store import Store
from sweeps import plan_config, supervise


def imported(**given):
    plan = plan_config({"imports": {"theirs": given}})
    return supervise(plan, *plan.jobs.values()).result.profiles[0]


def test_a_trace_gives_its_rank_and_only_its_own_steps_kernels():
    rows = [
        ("user_annotation", "ProfilerStep#5", 1000, 500, None),
        ("cuda_runtime", "cudaLaunchKernel", 1100, 5, 8),
        ("kernel", "gemm", 1000, 2000, 7),
        ("kernel", "gemm", 3000, 2000, 8),
    ]
    events = [
        dict(ph="X", cat=cat, name=name, ts=ts, dur=dur, args={"correlation": launch})
        for cat, name, ts, dur, launch in rows
    ]
    Path("trace.json").write_text(json.dumps({"distributedInfo": {"rank": 2}, "traceEvents": events}))
    profile = imported(profile="trace.json")
    assert (profile.rank, profile.kernels[0].calls, profile.step_ms) == (2, 1, 2)


def test_a_summary_is_divided_by_the_devices_given():
    Path("stats.csv").write_text(
        '"Name","Calls","TotalDurationNs","AverageNs","Percentage"\n"gemm",2,20,10,100\n'
    )
    assert "give `devices`" in imported(profile="stats.csv").notes[-1]
    assert imported(profile="stats.csv", devices=2).devices == 2


def compared(old, new, **given):
    for name, line in (("old", old), ("new", new)):
        Path(name).write_text("".join(f"step {n} loss 1 {line(n)}\n" for n in range(401)))
    plan = plan_config(
        {"imports": {"old": {"log": "old", **given}, "new": {"log": "new", "against": "old", **given}}}
    )
    for job in plan.jobs.values():
        supervise(plan, job)
    return judge(StoredResults.read(plan, Store()))[0].rows[1]


def pausing(step):
    """A step takes 0.5 s, and every 100th is followed by a pause of 150 s."""
    return f"elapsed {step / 2 + 150 * (step // 100)}s"


@pytest.mark.parametrize("given", [{}, {"global_batch": 8}])
def test_faster_steps_that_pause_for_long_are_slower(given):
    assert compared(lambda step: f"elapsed {step}s", pausing, **given).speedup.ratio == pytest.approx(0.5)


def test_a_log_that_hides_its_pauses_is_not_set_against_one_that_has_long_ones():
    row = compared(lambda step: "step_time 1s", pausing, global_batch=8)
    assert row.speedup is None and any("75% of its time in pauses" in note for note in row.notes)
