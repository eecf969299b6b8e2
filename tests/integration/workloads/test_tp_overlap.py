import itertools
import time
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist

import engines
from ranks import on_ranks
from stepbench.backends.cpu import Cpu
from stepbench.errors import InputError, Unsupported
from stepbench.report.build import write_report
from stepbench.store import Store
from stepbench.workloads.tp_overlap import numerics, transports
from stepbench.workloads.tp_overlap.schedules import SCHEDULES, Problem
from stored import rows, store_runs
from sweeps import plan_experiment, run_job, table

MODES = list(itertools.product(["collective", "peer_copy"], ["all_gather", "reduce_scatter"], SCHEDULES))
SMALL = {"batch": 1, "seq_len": 48, "heads": 2, "head_dim": 12, "warmup_steps": 1, "steps": 1}


def build(transport, collective, schedule, **settings):
    ranks = dist.get_world_size()
    settings |= {"transport": transport, "collective": collective, "schedule": schedule, "devices": ranks}
    return engines.task("tp_overlap", rank=dist.get_rank(), world_size=ranks, **SMALL, **settings)


def described(task):
    return engines.described(task)


def every_mode_and_fault(rank, folder):
    found = {}
    for mode, precision in itertools.product(MODES, ["fp32", "bf16"]):
        report = described(build(*mode, precision=precision))
        found[*mode, precision] = report.parity.state, {seen.state for seen in report.evidence.values()}

    def verdict(mode, spoil):
        task = build("collective", *mode)
        task.step()
        if rank == 1:
            spoil(task.problem)
        return numerics.check(task.problem).state

    def swap(blocks):
        blocks[[0, 1]] = blocks[[1, 0]]

    found["faults"] = [
        verdict(("all_gather", "ring"), lambda p: p.out[-1, -1].fill_(torch.nan)),
        verdict(("all_gather", "ring"), lambda p: swap(p.by_rank(p.out))),
        verdict(("reduce_scatter", "ring"), lambda p: p.out.sub_(p.by_rank(p.x)[rank] @ p.weight.T)),
        verdict(("all_gather", "bulk"), lambda p: swap(p.received)),
        verdict(("reduce_scatter", "bulk"), lambda p: p.out[3, 3].add_(0.01)),
    ]
    stale = build("collective", "all_gather", "ring")
    stale.step()
    stale.problem.link.shift = lambda *arguments: lambda: None
    found["stale"] = described(stale).parity.state
    return found


@pytest.mark.parametrize("ranks", [2, 3, 4])
@pytest.mark.slow
def test_every_schedule_is_right_on_both_transports_and_planted_faults_fail(ranks, tmp_path):
    for rank, found in enumerate(on_ranks(ranks, every_mode_and_fault, tmp_path)):
        assert found.pop("faults") == ["fail" if rank == 1 else "pass"] * 5
        assert found.pop("stale") == "fail"
        assert {mode: outcome for mode, outcome in found.items() if outcome != ("pass", {"acted"})} == {}


def with_slow_transfers(rank, folder):
    """Rank 1 joins each transfer late, so that none can end before it has."""

    def timeline(mode):
        task, joined, gemms = build(*mode, precision="fp32"), [], []
        link, gemm = task.problem.link, task.problem.gemm

        def slowed(start):
            def late(*arguments):
                time.sleep(0.15 * rank)
                joined.append(time.monotonic())
                return start(*arguments)

            return late

        for name in ("all_gather", "reduce_scatter", "shift"):
            setattr(link, name, slowed(getattr(link, name)))
        task.problem.gemm = lambda *operands: (gemms.append(time.monotonic()), gemm(*operands))
        dist.barrier()
        task.step()
        return joined, gemms

    return {mode: timeline(mode) for mode in MODES}


@pytest.mark.slow
def test_an_overlapped_schedule_computes_before_its_transfer_ends(tmp_path):
    prompt, late = on_ranks(2, with_slow_transfers, tmp_path)
    for mode in MODES:
        (begun, gemms), (joined, _) = prompt[mode], late[mode]
        overlapped = any(
            start < gemm < end for start, end in zip(begun, joined, strict=True) for gemm in gemms
        )
        assert overlapped is not mode[2].endswith("serial"), mode


def untuned_shapes(rank, folder):
    def shapes(action):
        with patch.object(Problem, "gemm", autospec=True, side_effect=Problem.gemm) as gemm:
            action()
        return {(call.args[1].shape, call.args[2].shape) for call in gemm.call_args_list}

    def left_out(mode):
        with (
            patch.object(Cpu, "has_tunable_op", True),
            patch.object(torch.cuda.tunable, "tuning_is_enabled", return_value=True),
        ):
            tuned = shapes(lambda: build(*mode, precision="fp32", gemm_tuning=True).step())
        return shapes(lambda: described(build(*mode, precision="fp32"))) - tuned

    return [mode for mode in MODES if mode[0] == "collective" and left_out(mode)]


@pytest.mark.slow
def test_a_tuning_pass_meets_every_gemm_that_a_run_times(tmp_path):
    assert on_ranks(2, untuned_shapes, tmp_path) == [[], []]


@pytest.mark.parametrize(("env", "priority"), [({}, "1"), ({"TORCH_NCCL_HIGH_PRIORITY": "0"}, "0")])
def test_collectives_have_high_priority_unless_told_otherwise(env, priority):
    (point,) = plan_experiment("tp_overlap", settings={"env": env}).points.values()
    assert point.env["TORCH_NCCL_HIGH_PRIORITY"] == priority


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"devices": 3}, "batch x seq_len is 1024, which 3 ranks do not divide"),
        ({"ffn": 7}, "ffn is 7"),
        ({"schedule": "pipelined", "chunks": 3}, "2 ranks x 3 chunks"),
        ({"schedule": "pipelined", "chunks": 5, "collective": "reduce_scatter"}, "heads x head_dim is 768"),
        ({"devices": 1}, "greater than or equal to 2"),
    ],
)
def test_a_shape_that_does_not_divide_is_refused_at_planning(settings, message):
    with pytest.raises(InputError, match=message):
        plan_experiment("tp_overlap", settings=settings)


def test_bulk_is_compared_only_with_bulk_serial():
    plan = plan_experiment("tp_overlap", variants={name: {"schedule": name} for name in SCHEDULES})
    for name in SCHEDULES:
        store_runs(plan, name, 1, 2)
    assert [row.baseline.label for row in rows(plan).values()] == ["serial"] * 3 + ["bulk_serial"] * 2


def test_gpus_without_peer_access_are_unsupported(monkeypatch):
    monkeypatch.setattr(dist, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    monkeypatch.setattr(torch.cuda, "can_device_access_peer", lambda one, other: False)
    with pytest.raises(Unsupported, match="GPU 0 has no peer access to GPU 1"):
        transports.PeerCopies(torch.device("cuda", 0), torch.bfloat16)


@pytest.mark.slow
def test_a_run_reports_its_parts_and_its_parity():
    settings = {"model": "tiny", "precision": "fp32", "schedule": "ring", "transport": "peer_copy"}
    plan = plan_experiment("tp_overlap", settings=settings, repeats=1)
    assert run_job(plan).result.status == "ok"
    write_report(plan, Store())
    (row,) = table("summary")
    value = {name: float(text) for name, text in row.items() if text[:1].isdigit()}
    assert row["parity"] == "pass"
    assert value["overlapped_ms"] == pytest.approx(value["step_ms"])
    # 192 tokens, 96 wide, 384 in the feed-forward, on 2 ranks in fp32.
    assert value["tflops_per_rank"] * value["step_ms"] * 1e9 == pytest.approx(192 * 96 * 384)
    assert value["bus_gb_per_s"] * value["comm_ms"] * 1e6 == pytest.approx(96 * 96 * 4)
    assert 1 < value["overlap_ceiling"] <= 2
