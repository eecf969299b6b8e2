"""What a parity pass adds to each rank's memory and to each step under FSDP2, as the model grows."""

from pathlib import Path

from sweeps import plan_script, run_job

SCRIPT = """
import sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo")
mesh, model = dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)), torch.nn.Sequential()
width = int(sys.argv[1])
for _ in range(10):
    model.append(fully_shard(torch.nn.Linear(width, width), mesh=mesh))
optimizer = torch.optim.AdamW(fully_shard(model, mesh=mesh).parameters())
while True:
    model(torch.randn(2, width)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""
RETURNS_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536"}
"""Else glibc keeps freed tensors, and the peak says little."""


def bench_sharded_parity():
    Path("sharded.py").write_text(SCRIPT)
    for ranks, width in ((2, 1024), (2, 3240), (4, 3240)):
        command = f"torchrun --nproc-per-node {ranks} sharded.py {width}"
        settings = {"warmup_steps": 1, "steps": 3, "parity_steps": 3, "env": RETURNS_MEMORY}
        plan = plan_script(command, settings, parity=True)
        timed, *passes = (run_job(plan, kind).result.ranks[0] for kind in ("run", "trail", "parity"))
        more = [
            f"{each.peak_memory_mb - timed.peak_memory_mb:.0f} MiB and "
            f"{(min(each.steps.step_ms) - min(timed.steps.step_ms)) / 1000:.2f} s"
            for each in passes
        ]
        shard = f"{ranks} ranks, a shard of {40 * width**2 / ranks / 2**20:.0f} MiB"
        yield f"{shard}: the trail adds {more[0]} a step, and the anchored pass {more[1]}"
