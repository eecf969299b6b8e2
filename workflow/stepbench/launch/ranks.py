"""The command line and environment of each rank."""

import os
import re
import socket
import sys
from pathlib import Path

from stepbench import records
from stepbench.attach.stepbench_reads import TRACE
from stepbench.context import SCRATCH
from stepbench.hardware import profilers, variables
from stepbench.launch.processes import Launch
from stepbench.launch.reads import ATTACH
from stepbench.passes.base import log_path, reads_path
from stepbench.records import RUN_DIR, Request, Script

RANK_PROGRAM = [sys.executable, "-P", "-m", "stepbench.rank"]
_STALE_RANK = re.compile(
    r"RANK|LOCAL_RANK|GROUP_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE|MASTER_ADDR|MASTER_PORT|TORCHELASTIC_.*"
)
AFTER_IMPORT = re.compile(
    f"{_STALE_RANK.pattern}|{SCRATCH}|{profilers.PROFILER}|TORCHINDUCTOR_CACHE_DIR|TRITON_CACHE_DIR"
)
"""The variables that may be set once torch has been imported."""
_OVERRIDES_ACCELERATE = re.compile(r"(ACCELERATE|FSDP|PMI|OMPI_COMM_WORLD|MV2_COMM_WORLD)_.*|MPI_LOCAL.*")


def launches(
    request: Request, by_rank: dict[int, dict[str, str]], threads: int, scratch: Path, cache: Path
) -> dict[int, Launch]:
    """Of one node's ranks. `scratch` is the run's own, and `cache` holds what its point has compiled."""
    point, cwd, folder = request.point, Path(request.cwd), Path(request.folder)
    env = variables.defaults() | {
        name: text for name, text in os.environ.items() if not _STALE_RANK.fullmatch(name)
    }
    # Snakemake has put its own counts over the user's, which the plan kept.
    env |= dict.fromkeys(variables.THREAD_COUNTS, str(max(1, threads // len(by_rank)))) | point.threads
    env["PYTHONUNBUFFERED"] = "1"
    if isinstance(point.program, Script):
        return {0: _of_script(point.program, request, env)}

    env = {name: value for name, value in env.items() if not _OVERRIDES_ACCELERATE.fullmatch(name)}
    env |= {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"), "TRITON_CACHE_DIR": str(cache / "triton")}
    env[SCRATCH] = str(scratch)
    records.save(scratch / "request.json", request)
    argv = [*RANK_PROGRAM, str(scratch / "request.json")]
    # Started directly, ranks cost seconds less than under torchrun, and each has its own exit status.
    return {
        rank: Launch(argv, env | own | point.env, cwd, log_path(folder, rank), dumps_stack=True)
        for rank, own in by_rank.items()
    }


def _of_script(script: Script, request: Request, env: dict[str, str]) -> Launch:
    folder, own = Path(request.folder), request.point.env
    if any(RUN_DIR in text for text in (*script.argv, *own.values())):
        (folder / "run_dir").mkdir(exist_ok=True)
    argv = [text.replace(RUN_DIR, str(folder / "run_dir")) for text in script.argv]
    env = env | {name: text.replace(RUN_DIR, str(folder / "run_dir")) for name, text in own.items()}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ATTACH), env.get("PYTHONPATH")]))
    return Launch(argv, env | {TRACE: str(reads_path(folder))}, Path(request.cwd), log_path(folder, 0))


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
