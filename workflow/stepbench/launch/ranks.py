"""The command line and environment of each rank."""

import os
import re
import socket
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from stepbench import passes, records
from stepbench.dependencies.reads import PACKAGE
from stepbench.hardware import profilers, variables
from stepbench.launch import guarding
from stepbench.launch.processes import Launch
from stepbench.passes import attached
from stepbench.passes.base import log_path, reads_path
from stepbench.records import RUN_DIR, Request, Script
from stepbench.training.context import SCRATCH
from stepbench.worker.attach.file_reads import TRACE
from stepbench.worker.guard_client import GUARD
from stepbench.worker.protocol import WORKER_REQUEST

RANK_PROGRAM = [sys.executable, "-P", "-m", "stepbench.rank"]
_SITE = PACKAGE / "worker" / "attach" / "site"
_ELSEWHERE = PACKAGE / "rank" / "elsewhere.py"
_NO_TRACKERS = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DISABLE_MLFLOW_INTEGRATION": "TRUE",
}
_STALE_RANK = re.compile(
    r"RANK|LOCAL_RANK|GROUP_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE|MASTER_ADDR|MASTER_PORT|TORCHELASTIC_.*"
)
_OF_THE_SWEEP = ("STEPBENCH_RESULTS", "STEPBENCH_FOLDER", "STEPBENCH_WRITES")
AFTER_IMPORT = re.compile(
    f"{_STALE_RANK.pattern}|{SCRATCH}|{GUARD}|{profilers.PROFILER}|TORCHINDUCTOR_CACHE_DIR|TRITON_CACHE_DIR"
)
"""The variables that may be set once torch has been imported."""
_OVERRIDES_ACCELERATE = re.compile(r"(ACCELERATE|FSDP|PMI|OMPI_COMM_WORLD|MV2_COMM_WORLD)_.*|MPI_LOCAL.*")


@dataclass(frozen=True)
class NodeResources:
    """What a node gives one run."""

    threads: int
    scratch: Path
    """The run's own."""
    cache: Path
    """It holds what the point has compiled."""
    profiler: str | None
    short_cut: Path | None = None
    """The library that spares most reads the guard's supervisor."""


def launches(request: Request, by_rank: dict[int, dict[str, str]], given: NodeResources) -> dict[int, Launch]:
    """Of one node's ranks."""
    point, folder = request.point, Path(request.folder)
    env = variables.defaults() | {
        name: text
        for name, text in os.environ.items()
        if not _STALE_RANK.fullmatch(name) and name not in _OF_THE_SWEEP
    }
    # Snakemake has put its own counts over the user's, which the plan kept.
    env |= dict.fromkeys(variables.THREAD_COUNTS, str(max(1, given.threads // len(by_rank)))) | point.threads
    env |= {"PYTHONUNBUFFERED": "1", "PWD": request.cwd}
    if not point.command:
        env |= {f"{name}_CACHE_DIR": str(given.cache / name.lower()) for name in ("TORCHINDUCTOR", "TRITON")}
    if isinstance(point.program, Script):
        env = _for_attaching(request, env, given) if point.attachment else env
        made = {0: _of_script(point.program, request, env)}
    else:
        env = {name: value for name, value in env.items() if not _OVERRIDES_ACCELERATE.fullmatch(name)}
        env[SCRATCH] = str(given.scratch)
        records.save(file := given.scratch / "request.json", request)
        argv = [point.interpreter.path, "-P", str(_ELSEWHERE)] if point.interpreter else RANK_PROGRAM
        # Started directly, ranks cost seconds less than under torchrun, and each has its own exit status.
        made = {
            rank: Launch(
                [*argv, str(file)], env | own | point.env, Path(request.cwd), log_path(folder, rank), True
            )
            for rank, own in by_rank.items()
        }
    if not request.layers:
        return made
    return {rank: _guarded(launch, request, given) for rank, launch in made.items()}


def _of_script(script: Script, request: Request, env: dict[str, str]) -> Launch:
    folder, own = Path(request.folder), request.point.env
    if any(RUN_DIR in text for text in (*script.argv, *own.values())):
        (folder / "run_dir").mkdir(exist_ok=True)
    argv = [text.replace(RUN_DIR, str(folder / "run_dir")) for text in script.argv]
    env = env | {name: text.replace(RUN_DIR, str(folder / "run_dir")) for name, text in own.items()}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_SITE), env.get("PYTHONPATH")]))
    if python := request.point.interpreter:
        argv[0] = python.path if re.fullmatch(r"python[\d.]*", argv[0]) else argv[0]
        env["PATH"] = os.pathsep.join([str(Path(python.path).parent), env.get("PATH", os.defpath)])
    return Launch(argv, env | {TRACE: str(reads_path(folder))}, Path(request.cwd), log_path(folder, 0))


def _for_attaching(request: Request, env: dict[str, str], given: NodeResources) -> dict[str, str]:
    orders = attached.orders(passes.of(request.job).task, request, given.scratch, given.profiler)
    if given.threads == len(os.sched_getaffinity(0)):
        # The script and its launcher choose, as they do without us.
        unasked = set(variables.THREAD_COUNTS) - request.point.threads.keys()
        env = {name: value for name, value in env.items() if name not in unasked}
    # The points of a round are loaded side by side, and torchrun's usual port serves only one.
    defaults = {"PYTHONHASHSEED": str(orders.seed % 2**32), "PET_MASTER_PORT": str(free_port())}
    trackers = _NO_TRACKERS | {"MLFLOW_TRACKING_URI": f"sqlite:///{given.scratch}/mlflow.db"}
    return defaults | env | trackers | {WORKER_REQUEST: msgspec.json.encode(orders).decode()}


def _guarded(launch: Launch, request: Request, given: NodeResources) -> Launch:
    ours, env = [given.cache], dict(launch.env)
    if given.short_cut:
        ours.append(given.short_cut.parent)
        # It comes last, so that a library of the user's which wraps the same functions still sees each call.
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {given.short_cut}".strip()
    policy = guarding.policy(request, env, given.scratch, ours)
    return replace(launch, env=env | {GUARD: policy.local}, guard=policy)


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
