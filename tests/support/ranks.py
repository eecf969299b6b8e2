"""Calls a test's function on several gloo ranks."""

import inspect
import os
import runpy
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from stepbench.launch.ranks import rendezvous
from stepbench.processes.ranks import Ending, Launch, Ranks
from stepbench.worker.context import SCRATCH


def on_ranks(count, function, folder):
    """Gives what `function(rank, folder)` returned on each rank."""
    argv = [sys.executable, __file__, inspect.getfile(function), function.__name__]
    env = dict(os.environ, OMP_NUM_THREADS="1", **{SCRATCH: str(folder)})
    launches = {
        rank: Launch(argv, env | variables, folder, folder / f"{rank}.log", dumps_stack=False)
        for rank, variables in rendezvous(count).items()
    }
    with Ranks(launches, timeout_s=300) as ranks:
        ranks.start()
    assert ranks.ending == Ending(), launches[ranks.ending.rank].log.read_text()
    return [torch.load(folder / f"{rank}.pt") for rank in range(count)]


if __name__ == "__main__":
    dist.init_process_group("gloo")
    torch.save(runpy.run_path(sys.argv[1])[sys.argv[2]](dist.get_rank(), Path.cwd()), f"{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()
