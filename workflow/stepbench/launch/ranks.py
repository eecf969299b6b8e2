"""The command line and environment of each rank."""

import os
import re
import socket
import sys
from pathlib import Path

from stepbench.context import SCRATCH
from stepbench.launch.processes import Launch
from stepbench.records import Point, Script

_STALE_RANK = re.compile(
    r"RANK|LOCAL_RANK|GROUP_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE|MASTER_ADDR|MASTER_PORT|TORCHELASTIC_.*"
)
_OVERRIDES_ACCELERATE = re.compile(r"(ACCELERATE|FSDP|PMI|OMPI_COMM_WORLD|MV2_COMM_WORLD)_.*|MPI_LOCAL.*")
_THREAD_COUNTS = ("OMP", "MKL", "OPENBLAS", "GOTO", "NUMEXPR")


def launches(
    point: Point,
    by_rank: dict[int, dict[str, str]],
    threads: int,
    config_folder: Path,
    folder: Path,
    scratch: Path,
) -> dict[int, Launch]:
    """Of one node's ranks. `folder` is the attempt's, and `scratch` is removed after the run."""
    env = {name: value for name, value in os.environ.items() if not _STALE_RANK.fullmatch(name)}
    env |= {f"{library}_NUM_THREADS": str(max(1, threads // len(by_rank))) for library in _THREAD_COUNTS}
    env["PYTHONUNBUFFERED"] = "1"
    env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # as NVML numbers the GPUs that are recorded and locked
    if isinstance(point.program, Script):
        return {0: Launch(point.program.argv, env | point.env, config_folder, log_path(folder, 0))}

    env = {name: value for name, value in env.items() if not _OVERRIDES_ACCELERATE.fullmatch(name)}
    # A shared cache would hide the compile time, and give all repeats the same autotuning luck.
    env |= {"TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor"), "TRITON_CACHE_DIR": str(scratch / "triton")}
    env[SCRATCH] = str(scratch)
    argv = [sys.executable, "-P", "-m", "stepbench.rank", str(folder.absolute())]
    # Started directly, ranks cost seconds less than under torchrun, and each has its own exit status.
    return {
        rank: Launch(
            argv, env | variables | point.env, config_folder, log_path(folder, rank), dumps_stack=True
        )
        for rank, variables in by_rank.items()
    }


def log_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def report_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.json"


def trace_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.trace.json.gz"


def probed_ranks(ranks: int) -> list[int]:
    """The last one shows gradients that were never averaged."""
    return sorted({0, ranks - 1})


def probe_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.probe.npz"


def tuning_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.tunableop.csv"


def rendezvous(ranks: int, nodes: int = 1, node: int = 0, address: str = "") -> dict[int, dict[str, str]]:
    """For each rank of a node, the variables that torchrun would set."""
    if ranks == 1:
        return {0: {}}
    host, _, port = (address if nodes > 1 else f"127.0.0.1:{free_port()}").rpartition(":")
    count = ranks // nodes
    shared = dict(
        MASTER_ADDR=host, MASTER_PORT=port, WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=count, GROUP_RANK=node
    )
    return {
        rank: {
            name: str(value) for name, value in (shared | {"RANK": rank, "LOCAL_RANK": rank % count}).items()
        }
        for rank in range(node * count, (node + 1) * count)
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])
