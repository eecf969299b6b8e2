"""What a parity pass adds to each rank's memory and to each step under FSDP2, as the model grows."""

from pathlib import Path

from sweeps import plan_script, run_job

SCRIPT = """
import sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
mesh, model = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)), torch.nn.Sequential()
for _ in range(int(sys.argv[1])):
    model.append(fully_shard(torch.nn.Linear(1024, 1024), mesh=mesh))
optimizer = torch.optim.AdamW(fully_shard(model, mesh=mesh).parameters())
while True:
    model(torch.randn(2, 1024)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
RETURNS_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536"}
"""Else glibc keeps freed tensors, and the peak says little."""


def bench_sharded_parity():
    Path("sharded.py").write_text(SCRIPT)
    for ranks, layers in ((2, 10), (2, 100), (4, 100)):
        command = f"torchrun --nproc-per-node {ranks} sharded.py {layers}"
        settings = {"warmup_steps": 1, "steps": 3, "env": RETURNS_MEMORY}
        plan = plan_script(command, settings, parity=True)
        timed, *passes = (run_job(plan, kind).result.ranks[0] for kind in ("run", "trail", "parity"))
        more = [
            f"{each.peak_memory_mb - timed.peak_memory_mb:.0f} MiB and "
            f"{(min(each.steps.step_ms) - min(timed.steps.step_ms)) / 1000:.2f} s"
            for each in passes
        ]
        shard = f"{ranks} ranks, {layers}M weights, a shard of {4 * layers / ranks:.0f} MiB"
        yield f"{shard}: the trail adds {more[0]} a step, and the anchored pass {more[1]}"
