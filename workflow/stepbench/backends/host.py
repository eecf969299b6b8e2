"""Says how many cores and how much memory this process may use.

A container or a Slurm job sees all of its host in /proc, and its control groups allow it less.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import NamedTuple

_PROC = Path("/proc")


class MemoryLimit(NamedTuple):
    """Holds the limit of one control group."""

    mb: float
    folder: Path

    def used_mb(self) -> float:
        """Gives what the kernel cannot reclaim. It drops cached files before it kills a process."""
        counts = dict(line.split() for line in (self.folder / "memory.stat").read_text().splitlines())
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        return sum(int(counts.get(name, 0)) for name in names) / 2**20


def cores() -> int:
    """Gives the cores that this process may run on, or fewer where a quota pays for fewer."""
    counts = [len(os.sched_getaffinity(0))]
    for folder in _control_groups("cpu"):
        words = _words(folder / "cpu.max") or [
            *_words(folder / "cpu.cfs_quota_us"),
            *_words(folder / "cpu.cfs_period_us"),
        ]
        if words and words[0].isdecimal():
            counts.append(max(1, int(words[0]) // int(words[1])))
    return min(counts)


def free_memory_mb() -> float:
    rooms = (limit.mb - limit.used_mb() for limit in memory_limits())
    return min(_of_the_host_mb("MemAvailable"), min(rooms, default=math.inf))


@functools.cache
def memory_limits() -> list[MemoryLimit]:
    """Gives the limits that are below the host's own memory."""
    limits = []
    for folder in _control_groups("memory"):
        words = _words(folder / "memory.max") or _words(folder / "memory.limit_in_bytes")
        if words and words[0].isdecimal() and (mb := int(words[0]) / 2**20) < _of_the_host_mb("MemTotal"):
            limits.append(MemoryLimit(mb, folder))
    return limits


def file_in_memory(name: str) -> int:
    """Opens a file that lies on no disk, and that a program which this process becomes keeps open."""
    # Conda's Python has no `os.memfd_create`.
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), 0)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor


def _control_groups(controller: str) -> Iterator[Path]:
    """Gives the folder of this process's group and of each above it, under version 1 and version 2."""
    groups = {}
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePath(path)))
    for line in (_PROC / "self/mountinfo").read_text(errors="replace").splitlines():
        place, _, kind = line.partition(" - ")
        (root, mounted_at), file_system, options = place.split()[3:5], kind.split()[0], kind.split()[-1]
        if file_system == "cgroup2":
            group = groups.get("")
        elif file_system == "cgroup" and controller in options.split(","):
            group = groups.get(controller)
        else:
            continue
        if group and group.is_relative_to(root):
            below = group.relative_to(root)
            yield from (Path(mounted_at, each) for each in (below, *below.parents))


def _of_the_host_mb(key: str) -> float:
    return int((_PROC / "meminfo").read_text().partition(f"{key}:")[2].split()[0]) / 2**10


def _words(file: Path) -> list[str]:
    with suppress(OSError):
        return file.read_text().split()
    return []
