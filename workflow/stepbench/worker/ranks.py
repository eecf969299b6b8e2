"""How the ranks of a run agree with each other."""

from __future__ import annotations

import torch
import torch.distributed as dist


def are_joined() -> bool:
    return dist.is_available() and dist.is_initialized()


def largest(value: float, device: torch.device) -> float:
    """Gives the largest value of any rank. It waits for all of them, so it also serves as a barrier."""
    if not are_joined():
        return value
    dist.all_reduce(shared := torch.tensor([float(value)], device=device), dist.ReduceOp.MAX)
    return shared.item()


def on_any_rank(holds: bool, device: torch.device) -> bool:
    return bool(largest(holds, device))


def meet_on_the_host() -> None:
    """Is a barrier that launches no kernel, which NCCL's would, and so does not show in a profile."""
    if are_joined():
        store = dist.distributed_c10d._get_default_store()
        store.set(f"profiling {dist.get_rank()}", "")
        store.wait([f"profiling {rank}" for rank in range(dist.get_world_size())])
