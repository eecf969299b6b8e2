"""One all-reduce in two is skipped during accumulation, but it is the wrong one, so the ranks drift apart.

Source: https://github.com/modelscope/FunASR/pull/3472
"""

import os
import sys
import tempfile
from contextlib import nullcontext

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
import torch.nn.functional as F
from torch import nn

CHANGED = sys.argv[1:] == ["changed"]


def train(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    torch.manual_seed(7)
    x = torch.randn(512, 8)
    y = x[:, :1] * x[:, 1:2]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(8, 24), nn.GELU(), nn.Linear(24, 1)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for index, rows in enumerate(torch.randint(512, (2, 300, 8))[rank]):
        with model.no_sync() if CHANGED and index % 2 else nullcontext():
            (F.mse_loss(model(x[rows]), y[rows]) / 2).backward()
        if index % 2:
            optimizer.step()
            optimizer.zero_grad()
    if rank == 0:
        print(f"final loss {F.mse_loss(model.module(x), y).item():.6f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"  # 127.0.0.1
    with tempfile.TemporaryDirectory() as scratch:
        mp.spawn(train, args=(scratch,), nprocs=2)
