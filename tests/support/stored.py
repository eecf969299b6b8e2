"""Fills the store with made-up results, for tests of what is computed from them."""

import numpy as np

from stepbench import records
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.passes.parity import probe_path, probed_ranks, trail_path
from stepbench.records import (
    Evidence,
    Figures,
    Gemm,
    Kernel,
    Peaks,
    Profile,
    RankReport,
    Result,
    Steps,
    Timeline,
)
from stepbench.records.probe import Probe, Trail
from stepbench.store import Store
from stepbench.worker.protocol import BUCKETS


def store_result(plan, job, status="ok", **fields):
    point = plan.points[job.point]
    time = "2026-01-01T10:00:00.000+00:00"
    values = {
        **dict(run_id=job.id, kind=job.kind, workload=point.workload, status=status, reason="", host="a"),
        **dict(started=time, finished=time, asked=point.asked, settings=point.settings, in_effect={}),
        **dict(hardware=plan.machine, software={}, inherited_env={}, command=["stepbench", "repeat", job.id]),
    }
    records.save(Store().new_attempt(job) / "result.json", Result(**values | fields))


def store_runs(plan, label, *outcomes, device="cpu", figures=None, **fields):
    """`label` may be a member. Each outcome is a throughput, or the status of a run that gave none."""
    members = (member for each in plan.experiments for member in each.members)
    member = next(member for member in members if member.label == label or member is label)
    for job, outcome in zip(member.jobs, outcomes, strict=False):
        if isinstance(outcome, str):
            store_result(plan, plan.jobs[job], outcome, **fields)
        else:
            steps = Steps(
                1, [2000 / outcome, *[1000 / outcome] * 20], [9 - n / 10 for n in range(21)], [1e-4] * 21
            )
            measured = Figures(outcome, 1000 / outcome, **figures or {})
            store_result(
                plan, plan.jobs[job], figures=measured, ranks=[RankReport(0, None, device, steps)], **fields
            )


def store_probe(plan, job, gradient=1.0, status="ok", tensors=1):
    """Every element of every gradient is the same. Gives the path of the last rank's file."""
    store_result(plan, job, status, reason="planted" * (status != "ok"))
    ones = np.ones((12, tensors, BUCKETS), np.float32)
    probe = Probe(
        losses=np.ones(12),
        names=np.array([f"blocks.{n}.up.weight 1x1" for n in range(tensors)]),
        gradients=gradient * ones,
        updates=ones,
        weights=np.ones(tensors),
        dropout=np.array([]),
        rows=np.zeros((12, 1, 1)),
        loss_draws=np.array(False),
        batch_norm=np.array(""),
        has_kinks=np.array(False),
    )
    for rank in probed_ranks(plan.points[job.point].ranks):
        np.savez(path := probe_path(Store().latest(job).folder, rank), **probe._asdict())
    if job.kind == "trail":  # Its first step overflowed, so the anchored passes decide.
        nothing = dict.fromkeys(Trail._fields, np.zeros(0, int))
        own = dict(
            schedule=np.ones((12, 3)), skipped=[1], copies=np.zeros(4), steps_seen=12, evaluation=b"null"
        )
        words = dict(names=["w"], shapes=["1x1"], keys=[1], sample_shape="", ranks_share_samples=False)
        np.savez(trail_path(path.parent), **nothing | own | words)
    return path


def rows(plan):
    return {
        row.label: row for comparison in judge(StoredResults.read(plan, Store())) for row in comparison.rows
    }


def fill(plan, failing=None, reason="", kernels=30, slowdown=1):
    """Every job but the imports. Each point is a tenth faster than the one before it."""
    random = np.random.default_rng(0)
    families = [
        "ampere_sgemm",
        "flash_fwd_kernel",
        "vectorized_elementwise_kernel",
        "ncclDevKernel_AllReduce",
    ]
    members = [
        (n, member)
        for each in plan.experiments
        if each.layout != "imports"
        for n, member in enumerate(each.members)
    ]
    for place, member in members:
        rate, jobs = 1000 * 1.1**place / slowdown, [plan.jobs[job] for job in member.jobs]
        if member.label == failing:
            store_runs(plan, member, "crashed", reason=reason, log_lines=[f"ValueError: {reason}"])
            continue
        store_runs(
            plan,
            member,
            *random.normal(rate, rate / 100, sum(job.kind == "run" for job in jobs)).tolist(),
            device="NVIDIA H100 80GB HBM3",
            figures=dict(
                flops_per_sample=1e10, peak_memory_mb=41000, power_w=650, rates={"tokens": 128 * rate}
            ),
            in_effect={
                name: Evidence("acted", "matrix products: 291 in bf16") for name in ("precision", "compile")
            },
        )
        for job in jobs:
            if job.kind == "profile":
                step_ns = int(3e9 / rate)
                found = [
                    Kernel(f"{families[n % 4]}_{n}<{'at::native::T, ' * 12}>", 9, step_ns // kernels)
                    for n in range(kernels)
                ]
                timeline, gemms = (
                    Timeline(step_ns, 0, step_ns, 10, 0, 0),
                    [Gemm(1, 8192, 4096, 1024, "bf16", 3, 300_000)],
                )
                profile = Profile(
                    "kineto", found, steps=3, step_ms=1100 / rate, timeline=timeline, gemms=gemms
                )
                store_result(plan, job, profiler=job.profiler, profiles=[profile])
            elif job.kind in ("trail", "parity", "twin"):
                store_probe(plan, job, 1 + 1e-5 * place, tensors=50)
    for job in plan.jobs.values():
        if job.kind == "card":
            store_result(
                plan,
                job,
                ranks=[RankReport(0, peaks=Peaks(dict(fp32=51, tf32=380, bf16=720, fp16=690), 3000, 460))],
            )


def findings_of(plan):
    return judge(StoredResults.read(plan, Store()))[0]
