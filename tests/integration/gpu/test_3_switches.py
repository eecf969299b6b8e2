"""The paths of our own trainer that only a GPU takes, each in real processes."""

import shutil

import pytest
import torch

from stepbench import backends
from stepbench.hardware.machine import probe
from stepbench.switches.base import StepOptions
from stepbench.training.gradients import Gradients
from stored import rows
from sweeps import plan_experiment, run_job, stepbench, supervise, sweep, table, write_config

pytestmark = pytest.mark.gpu
SMALL = {"model": "tiny", "device": "cuda", "warmup_steps": 3, "steps": 5}


def outcome(kind="run", workload="dit", profile=(), **settings):
    plan = plan_experiment(workload, probe(), settings=SMALL | settings, profile=list(profile))
    result = run_job(plan, kind).result
    if result.status == "unsupported" and not is_recent_nvidia():
        pytest.skip(result.reason)
    return result


def is_recent_nvidia():
    return not torch.version.hip and torch.cuda.get_device_capability() >= (8, 0)


def assert_acted(result, *switches):
    assert result.status == "ok", result.reason
    for switch in switches:
        assert result.in_effect[switch].state == "acted", result.in_effect[switch]


@pytest.mark.parametrize(
    ("precision", "attention"),
    [("fp32", "math"), ("tf32", "efficient"), ("bf16", "flash"), ("fp16", "cudnn")],
)
def test_each_precision_and_attention_back_end_acts(precision, attention):
    result = outcome(precision=precision, attention=attention, fused_optimizer=True)
    assert_acted(result, "precision", "attention", "fused_optimizer")
    assert result.figures.peak_memory_mb > 0


def test_the_flash_attn_package_acts():
    pytest.importorskip("flash_attn")
    assert_acted(outcome(precision="bf16", attention="flash_attn"), "attention")


def test_fp16_overflows_are_skipped_and_never_timed_as_updates():
    result = outcome(workload="bert", precision="fp16", initial_loss_scale=2.0**30)
    assert_acted(result, "precision")
    assert result.ranks[0].steps.skipped[0] and not all(result.ranks[0].steps.skipped[-5:])
    assert outcome(workload="bert", precision="fp16", loss_scale=2.0**60).status == "diverged"


@pytest.mark.parametrize("mode", ["blocks", "reduce-overhead"])
def test_compiling_acts_and_keeps_accumulated_gradients(mode):
    settings = SMALL | {"accumulation": 2}
    plan = plan_experiment("dit", probe(), settings=settings, ladder=[{"compile": mode}], repeats=1)
    for job in plan.jobs.values():
        supervise(plan, job)
    _, compiled = rows(plan).values()
    assert_acted(compiled.results[0], "compile")
    assert compiled.parity.state == "pass", compiled.parity.detail


@pytest.mark.parametrize(
    ("workload", "settings", "switches"),
    [
        ("llama", {"seq_len": 128}, {"precision": "bf16", "loss_chunks": 4, "attention": "flash"}),
        ("llama", {"seq_len": 128}, {"precision": "fp8"}),
        ("bert", {"data": "sample"}, {"unpad": True, "precision": "bf16", "attention": "flash"}),
        ("bert", {"data": "sample"}, {"unpad": True, "attention": "efficient"}),
    ],
)
def test_chunks_fp8_and_variable_lengths_act_and_pass_parity(workload, settings, switches):
    plan = plan_experiment(workload, probe(), settings=SMALL | settings, ladder=[switches], repeats=1)
    _, switched = sweep(plan).values()
    if switched.status == "unsupported" and "has no" in switched.reason:
        pytest.skip(switched.reason)
    assert_acted(switched.results[0], *switches)
    assert switched.parity.state == "pass", switched.parity.detail


def test_tunableop_tunes_once_and_the_run_replays_it():
    plan = plan_experiment("dit", probe(), settings=SMALL | {"gemm_tuning": True, "precision": "bf16"})
    tuning = run_job(plan, "tune").result
    assert tuning.status == "ok" and tuning.ranks[0].tuned, tuning.reason
    result = run_job(plan).result
    assert result.status == "ok", result.reason
    # On CUDA before torch 2.14, TunableOp has only the default solution.
    assert result.in_effect["gemm_tuning"].state in ("acted", "nothing_to_act_on")


def test_running_out_of_memory_is_a_finding():
    # The attention weights of one layer would take 2 TiB.
    result = outcome(workload="bert", seq_len=65536, batch=64, attention="math")
    assert result.status == "oom", result.reason
    assert outcome(model="DiT-S/2", memory_limit="64M").status == "oom"


def test_gradients_travel_over_nccl_in_half_precision():
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        layer = torch.nn.Linear(8, 1, bias=False, device="cuda")
        model = torch.nn.parallel.DistributedDataParallel(layer)
        gradients = Gradients(StepOptions(wire_type=torch.bfloat16), model)
        model(x := torch.randn(1, 8, device="cuda")).sum().backward()
        assert gradients.sent_as == torch.bfloat16
        assert torch.equal(layer.weight.grad, x.bfloat16().float())
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("profiler", ["torch", "nsys", "ncu", "rocprofv3"])
def test_a_profiler_pass_finds_kernels(profiler):
    if profiler != "torch" and not shutil.which(profiler):
        pytest.skip(f"{profiler} is not on PATH")
    result = outcome("profile", profile=[profiler], profile_steps=[3, 4])
    if "ERR_NVGPUCTRPERM" in result.reason:
        pytest.skip(result.reason)
    assert result.status == "ok", result.reason
    assert not result.profiles[0].on_cpu and len(result.profiles[0].kernels) > 10


def test_the_driver_names_the_gpu_that_torch_uses_and_reads_its_power():
    assert len(probe().gpus) == torch.cuda.device_count() and probe().driver
    assert backends.of_vendor(probe().gpu_vendor).joules(probe().gpu_ids[0]) > 0
    result = outcome(model="DiT-B/2", batch=32, steps=60)
    assert 10 < result.figures.power_w < 2000


def test_a_small_sweep_gives_verdicts_and_parity():
    experiments = {
        "bert": {
            "workload": "bert",
            "settings": SMALL | {"data": "sample", "optimizer": "lamb"},
            "ladder": [{"precision": "fp16", "unpad": True}],
            "profile": ["torch"],
        },
        "speech": {"workload": "conformer", "settings": SMALL | {"data": "sample"}},
    }
    write_config({"repeats": 2, "experiments": experiments})
    done = stepbench("run", "sweep.yaml")
    assert done.returncode == 0, done.stdout
    baseline, fast, speech = table("summary")
    assert (baseline["status"], speech["status"], fast["parity"]) == ("ok", "ok", "pass")
    assert float(fast["speedup_low"]) > 0 and float(baseline["mfu_measured"]) > 0
