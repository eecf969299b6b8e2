"""Tells a vendor's profiler which steps to record. `meet` waits for the other ranks' tools to start."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

ROCTX = "STEPBENCH_ROCTX"
"""Names the library through which a rank resumes and pauses rocprofv3."""


@contextmanager
def for_nvidia(torch: Any, meet: Callable[[], None]) -> Iterator[None]:
    torch.cuda.profiler.start()
    meet()
    yield
    torch.cuda.profiler.stop()


@contextmanager
def for_amd(torch: Any, device: Any, meet: Callable[[], None]) -> Iterator[None]:
    def mark() -> None:
        torch.cuda._sleep(1)
        torch.cuda.synchronize(device)

    roctx = ctypes.CDLL(os.environ[ROCTX]) if ROCTX in os.environ else None
    if roctx:
        roctx.roctxProfilerResume(ctypes.c_uint64(0))
    meet()
    mark()
    yield
    mark()
    if roctx:
        roctx.roctxProfilerPause(ctypes.c_uint64(0))


def for_a_tool(torch: Any, device: Any) -> AbstractContextManager[None]:
    if device.type != "cuda":
        return nullcontext()
    meet = functools.partial(meet_on_the_host, torch)
    return for_amd(torch, device, meet) if torch.version.hip else for_nvidia(torch, meet)


def meet_on_the_host(torch: Any) -> None:
    """Profilers start at unequal times, which would show as communication. NCCL's barrier is a kernel."""
    dist = torch.distributed
    if dist.is_available() and dist.is_initialized():
        store = dist.distributed_c10d._get_default_store()
        store.set(f"profiling {dist.get_rank()}", "")
        store.wait([f"profiling {rank}" for rank in range(dist.get_world_size())])
