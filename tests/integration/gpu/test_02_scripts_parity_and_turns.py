"""What a GPU changes for a script: rounding, the allocator, NCCL's watchdog and the guard."""

from pathlib import Path

import pytest

from stepbench.analysis import utilisation
from stepbench.analysis.judgement import judge
from stepbench.analysis.stored_results import StoredResults
from stepbench.report.wording import conclusions
from stepbench.store import Store
from sweeps import plan_script, run_job, sweep

SMALL = "python small_gpt.py --width=64 --length=16"
CONVOLVES = """
import torch
model = torch.nn.Sequential(*(torch.nn.Conv2d(256, 256, 3, padding=1) for _ in range(3))).cuda()
optimizer, images = torch.optim.SGD(model.parameters()), torch.randn(64, 256, 32, 32, device="cuda")
while True:
    model(images).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def test_parity_in_bf16_passes_an_honest_change_and_fails_a_lost_mask(device, here):
    variants = {"plain": {}, "math": {"attention": "math"}, "unmasked": {"how": "--unmasked"}}
    plan = plan_script(
        "python small_gpt.py --bf16 {how}",
        {"how": "--bf16"},
        machine=here,
        variants=variants,
        roles={"how": "switch"},
        parity=True,
    )
    rows = sweep(plan)
    assert [rows[name].parity.state for name in ("math", "unmasked")] == ["pass", "fail"]


def test_a_rank_outlives_a_pause_that_is_longer_than_its_collectives_timeout(device, here):
    command = "torchrun --nproc-per-node=1 small_gpt.py --wrap=ddp --collective-timeout=5 --start-up=6"
    variants = {"a": {}, "b": {"fused_optimizer": True}}
    rows = sweep(plan_script(command, machine=here, variants=variants, repeats=2 if device == "cuda" else 1))
    assert [(row.status, row.reason) for row in rows.values()] == [("ok", "")] * 2
    assert device == "cpu" or {row.way for row in rows.values()} == {"in turns"}


def test_many_micro_batches_are_no_leak(device, here):
    result = run_job(plan_script(f"{SMALL} --accumulation=64", {"steps": 8}, machine=here)).result
    assert result.status == "ok" and not result.ranks[0].leak, result.reason


@pytest.mark.gpu
def test_convolutions_in_fp32_count_as_tf32(here):
    Path("convolves.py").write_text(CONVOLVES)
    (row,) = sweep(plan_script("python convolves.py", machine=here)).values()
    assert row.precision == "tf32" and not utilisation.passes_the_peak(row)


@pytest.mark.gpu
def test_a_run_on_the_cpu_beside_a_gpu_says_so_first(here):
    sweep(plan := plan_script("python plain.py", machine=here))
    first = conclusions(judge(StoredResults.read(plan, Store()))[0])[0]
    assert f"ran on the CPU, and not on this machine's {here.gpus[0]}" in first
