"""Builds the environment that every kind of program starts from, and the guard around its processes."""

import os
import re
from dataclasses import replace
from pathlib import Path

from stepbench import programs
from stepbench.hardware import variables
from stepbench.launch import guarding, placing, slurm
from stepbench.processes.ranks import Launch, port_for_torch
from stepbench.programs.base import NodeResources
from stepbench.records import Request
from stepbench.worker.context import SCRATCH
from stepbench.worker.guard_client import GUARD
from stepbench.worker.placement import PLACEMENT
from stepbench.worker.protocol import WORKER_REQUEST

_STALE_RANK = re.compile(
    r"RANK|LOCAL_RANK|GROUP_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE|MASTER_ADDR|MASTER_PORT|TORCHELASTIC_.*"
)
_OF_THE_SWEEP = (PLACEMENT, "STEPBENCH_RESULTS", "STEPBENCH_FOLDER", "STEPBENCH_WRITES", "STEPBENCH_DEADLINE")
AFTER_IMPORT = re.compile(
    f"{_STALE_RANK.pattern}|{SCRATCH}|{GUARD}|{WORKER_REQUEST}|TORCHINDUCTOR_CACHE_DIR|TRITON_CACHE_DIR"
)
"""Matches the variables that may be set once torch has been imported."""


def launches(
    request: Request, by_rank: dict[int, dict[str, str]], given: NodeResources, short_cut: Path | None = None
) -> dict[int, Launch]:
    """Gives one node's processes. The library `short_cut` spares most reads the guard's supervisor."""
    point, program = request.point, programs.of(request.point)
    env = variables.defaults() | {
        name: text
        for name, text in os.environ.items()
        if not _STALE_RANK.fullmatch(name) and name not in _OF_THE_SWEEP
    }
    if point.is_remote:
        env = {name: text for name, text in env.items() if not slurm.OF_OUR_TASK.fullmatch(name)}
    # Snakemake has put its own counts over the user's, which the plan kept.
    env |= dict.fromkeys(variables.THREAD_COUNTS, str(max(1, given.threads // len(by_rank)))) | point.threads
    env |= {"PYTHONUNBUFFERED": "1", "PWD": request.cwd}
    if program.has_worker:
        env |= {f"{name}_CACHE_DIR": str(given.cache / name.lower()) for name in ("TORCHINDUCTOR", "TRITON")}
    made = program.launches(request, env, by_rank, given)
    if program.starts_own_ranks:
        made = {
            node: placing.placed(launch, request, node, by_rank[node], given.scratch)
            for node, launch in made.items()
        }
    if not request.layers:
        return made
    return {rank: _guarded(launch, request, given, short_cut) for rank, launch in made.items()}


def _guarded(launch: Launch, request: Request, given: NodeResources, short_cut: Path | None) -> Launch:
    ours, env = [given.cache], dict(launch.env)
    if short_cut:
        ours.append(short_cut.parent)
        # It comes last, so that a library of the user's which wraps the same functions still sees each call.
        env["LD_PRELOAD"] = f"{env.get('LD_PRELOAD', '')} {short_cut}".strip()
    policy = guarding.policy(request, env, given.scratch, ours)
    return replace(launch, env=env | {GUARD: policy.local}, guard=policy)


def rendezvous(ranks: int, nodes: int = 1, node: int = 0, address: str = "") -> dict[int, dict[str, str]]:
    """Gives each rank of a node the variables that torchrun would set."""
    if ranks == 1:
        return {0: {}}
    host, _, port = (address if nodes > 1 else f"127.0.0.1:{port_for_torch()}").rpartition(":")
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
