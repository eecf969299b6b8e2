"""Measures how much memory this process holds, on the host and on its device."""

from __future__ import annotations

import ctypes
import gc
import os
import threading
from contextlib import suppress
from pathlib import Path

import torch

from stepbench import backends
from stepbench.backends import host

_CONTEXT_MB = 1024
"""A process takes this much of a GPU beside its allocator's blocks."""


def peak_mb(device: torch.device) -> float:
    return backends.of_device(torch, device).peak_memory_mb(torch, device)


def free_on_the_host_mb() -> float:
    """Gives this rank's share of the free memory."""
    return host.free_memory_mb() / int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def room_mb(device: torch.device, limit_mb: float | None) -> float:
    """Gives the most that `peak_mb` could reach. `limit_mb` stands in for the host's memory."""
    if device.type == "cpu":
        return limit_mb or _mb("/proc/self/status", "VmRSS") + free_on_the_host_mb()
    gpu = getattr(torch, device.type)
    return (gpu.mem_get_info(device)[0] + gpu.memory_reserved(device)) / 2**20


def footprint(device: torch.device) -> tuple[float, float]:
    """Gives the MiB that this process and its workers hold on the host, and its share of a GPU."""
    host_mb, share = peak_mb(torch.device("cpu")), 0.0
    for child in _children():
        with suppress(OSError, IndexError):  # it has ended
            host_mb += sum(
                _mb(f"/proc/{child}/smaps_rollup", f"Private_{kind}") for kind in ("Clean", "Dirty")
            )
    if device.type != "cpu":
        gpu = getattr(torch, device.type)
        whole = gpu.get_device_properties(device).total_memory
        share = (gpu.max_memory_reserved(device) + _CONTEXT_MB * 2**20) / whole
    return host_mb, share


def has_helpers() -> bool:
    return threading.active_count() > 1 or bool(_children())


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


def levels_mb(device: torch.device) -> dict[str, float]:
    gc.collect()
    levels = {"resident": _mb("/proc/self/status", "VmRSS")}
    if mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None):
        mallinfo.restype = _Mallinfo
        levels["heap"] = ((heap := mallinfo()).uordblks + heap.hblkhd) / 2**20
    if device.type != "cpu":
        levels["device"] = getattr(torch, device.type).memory_allocated(device) / 2**20
    return levels


def _mb(file: str, key: str) -> float:
    return int(Path(file).read_bytes().partition(f"{key}:".encode())[2].split()[0]) / 2**10


def _children() -> list[int]:
    """Gives the process ids of all that descend from this process."""
    by_parent: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1])
            by_parent.setdefault(parent, []).append(int(stat.name))
    found = list(by_parent.get(os.getpid(), []))
    for child in found:
        found += by_parent.get(child, [])
    return found
