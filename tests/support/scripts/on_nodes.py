"""DDP on the ranks that torchrun or srun has started. Each must find what rank 0 has just saved."""

import argparse
import itertools
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--sleep", type=float, default=0, help="seconds that the last rank adds to each step")
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--fail", action="store_true", help="the last rank raises in its third step")
options = parser.parse_args()

rank = int(os.environ.get("RANK") or os.environ["SLURM_PROCID"])
ranks = int(os.environ.get("WORLD_SIZE") or os.environ["SLURM_NTASKS"])
dist.init_process_group("gloo", rank=rank, world_size=ranks)
torch.manual_seed(rank)
model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 1)))
optimizer = torch.optim.AdamW(model.parameters(), options.lr)
try:
    for step in itertools.count(1):
        if rank == ranks - 1:
            time.sleep(options.sleep)
            if options.fail and step == 3:
                raise KeyError("the planted fault")
        x = torch.randn(10, 64)
        nn.functional.mse_loss(model(x), x[:, :1]).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step <= 2:
            if rank == 0:
                torch.save({"step": step}, "draft.pt")
                Path("draft.pt").replace("best.pt")
            dist.barrier()
            assert torch.load("best.pt") == {"step": step}
            dist.barrier()
finally:
    Path(f"unwound-{rank}").touch()
