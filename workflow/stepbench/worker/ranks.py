"""How the ranks of a run agree with each other."""

from __future__ import annotations

import itertools
import time

import torch
import torch.distributed as dist

_WATCHDOG_S = 0.3
"""NCCL's watchdog looks at the collectives every 0.1 s."""
_meetings = itertools.count()


def are_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def have_peers() -> bool:
    return are_joined() and dist.get_world_size() > 1


def largest(value: float, device: torch.device) -> float:
    """Gives the largest value of any rank."""
    if not are_joined():
        return value
    dist.all_reduce(shared := torch.tensor([float(value)], device=device), dist.ReduceOp.MAX)
    return shared.item()


def wait_for_all(device: torch.device) -> None:
    """Is a barrier on the ranks' own device. Accelerate's takes a GPU even for a rank on a CPU."""
    largest(0, device)


def on_any_rank(holds: bool, device: torch.device) -> bool:
    return bool(largest(holds, device))


def let_the_watchdog_catch_up(device: torch.device) -> None:
    """Waits until NCCL has noticed that the last collectives ended. Call it once the device is idle.

    Its watchdog checks a collective's age before whether it has ended. So it would kill a rank that was
    stopped, for longer than NCCL's timeout, just after one.
    """
    if are_joined() and device.type != "cpu":
        time.sleep(_WATCHDOG_S)


def meet_on_the_host() -> None:
    """Is a barrier that launches no kernel, which NCCL's would, and so does not show in a profile."""
    if are_joined():
        store, number = dist.distributed_c10d._get_default_store(), next(_meetings)
        store.set(f"profiling {number} {dist.get_rank()}", "")
        store.wait([f"profiling {number} {rank}" for rank in range(dist.get_world_size())])
