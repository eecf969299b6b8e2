"""The switches of our own trainer, each in real processes."""

import pytest
import torch

from short_runs import assert_acted, outcome, plan_on
from stepbench.switches.base import StepOptions
from stepbench.training.gradients import Gradients
from sweeps import run_job


@pytest.mark.parametrize(
    ("precision", "attention"),
    [("fp32", "math"), ("tf32", "efficient"), ("bf16", "flash"), ("fp16", "cudnn")],
)
def test_each_precision_and_attention_back_end_acts(device, precision, attention):
    if device == "cpu" and attention in ("efficient", "cudnn"):
        pytest.skip("a CPU has no such kernel")
    result = outcome(device, precision=precision, attention=attention, fused_optimizer=True)
    assert_acted(result, "precision", "attention", "fused_optimizer")
    assert result.figures.peak_memory_mb > 0


@pytest.mark.gpu
def test_the_flash_attn_package_acts():
    pytest.importorskip("flash_attn")
    assert_acted(outcome("cuda", precision="bf16", attention="flash_attn"), "attention")


def test_fp16_overflows_are_skipped_and_never_timed_as_updates(device):
    result = outcome(device, workload="bert", seq_len=16, precision="fp16", initial_loss_scale=2.0**30)
    assert_acted(result, "precision")
    assert result.ranks[0].steps.skipped[0] and not all(result.ranks[0].steps.skipped[-5:])
    assert (
        outcome(device, workload="bert", seq_len=16, precision="fp16", loss_scale=2.0**60).status
        == "diverged"
    )


@pytest.mark.gpu
def test_tunableop_tunes_once_and_the_run_replays_it():
    plan = plan_on("cuda", "dit", {"gemm_tuning": True, "precision": "bf16"})
    tuning = run_job(plan, "tune").result
    assert tuning.status == "ok" and tuning.ranks[0].tuned, tuning.reason
    result = run_job(plan).result
    assert result.status == "ok", result.reason
    # On CUDA before torch 2.14, TunableOp has only the default solution.
    assert result.in_effect["gemm_tuning"].state in ("acted", "nothing_to_act_on")


@pytest.mark.gpu
def test_running_out_of_memory_is_a_finding():
    # The attention weights of one layer would take 2 TiB.
    result = outcome("cuda", workload="bert", seq_len=65536, batch=64, attention="math")
    assert result.status == "oom", result.reason
    assert outcome("cuda", model="DiT-S/2", memory_limit="64M").status == "oom"


@pytest.mark.gpu
def test_gradients_travel_over_nccl_in_half_precision():
    """It comes last, since it leaves this process a CUDA context."""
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
