"""What an import makes of a profile."""

import json
from pathlib import Path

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
