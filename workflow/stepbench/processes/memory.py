"""Watches a rank's memory on the host."""

import time
from contextlib import suppress

import psutil

from stepbench.backends import host

_SHARE_OF_FREE = 0.8
_NEARLY_FULL = 0.95
_RELIST_S = 1


def free_mb() -> float:
    """Gives the host memory that runs may take, short of what would wake the kernel's OOM killer."""
    return _SHARE_OF_FREE * host.free_memory_mb()


def nearly_full_mb() -> float | None:
    """Gives the limit of a container or Slurm job that is nearly full. Kubernetes would kill all of it."""
    return next((each.mb for each in host.memory_limits() if each.used_mb() > _NEARLY_FULL * each.mb), None)


class Watch:
    """Watches the resident memory of a process and its descendants."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._family: list[psutil.Process] = []
        self._listed = -_RELIST_S - 1.0

    def is_over(self, cap_mb: float) -> bool:
        # Listing children reads all of /proc, and shared pages take longer still to apportion.
        if time.monotonic() - self._listed > _RELIST_S:
            with suppress(psutil.Error):
                root = psutil.Process(self._pid)
                self._family = [root, *root.children(recursive=True)]
            self._listed = time.monotonic()
        return self._mb(exact=False) > cap_mb and (len(self._family) == 1 or self._mb(exact=True) > cap_mb)

    def _mb(self, exact: bool) -> float:
        total = 0
        for process in self._family:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss if exact else process.memory_info().rss
        return total / 2**20
