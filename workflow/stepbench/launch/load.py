"""Measures what other processes do with the cores while a run is measured."""

import os
import time
from pathlib import Path
from typing import NamedTuple

import psutil

SHORTEST_S = 0.5
"""A shorter span gives no figure, since the kernel counts in ticks of 10 ms."""
PATIENCE_S = 8
_SETTLING_S = 0.003
"""This long is allowed for threads that were just stopped, and short kernel chores, to leave the cores."""


class Load(NamedTuple):
    seconds: float
    others_s: float
    """Is the busy or stolen time of the cores this process may use, less its own and its children's."""

    @classmethod
    def now(cls, forked_s: float) -> "Load":
        cores = [
            each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in os.sched_getaffinity(0)
        ]
        busy_s = sum(each.user + each.nice + each.system + each.steal for each in cores)
        return cls(time.monotonic(), busy_s - sum(os.times()[:4]) - forked_s)

    def share_since(self, start: "Load") -> float | None:
        if (seconds := self.seconds - start.seconds) < SHORTEST_S:
            return None
        return min(1, max(0, (self.others_s - start.others_s) / seconds / len(os.sched_getaffinity(0))))


class Neighbours:
    """Detects other busy processes. Between turns our ranks are stopped, so any runnable task is another's.

    Unlike a slow step, that sign does not depend on what a point does: its own stalls never show in it.
    """

    def __init__(self, threads: int) -> None:
        self._spare_cores = (os.cpu_count() or threads) - threads
        self._patience_s: float = PATIENCE_S

    def are_busy(self) -> bool:
        deadline = time.monotonic() + _SETTLING_S
        while int(Path("/proc/loadavg").read_bytes().split()[3].partition(b"/")[0]) - 1 > self._spare_cores:
            if time.monotonic() > deadline:
                return True
            time.sleep(_SETTLING_S / 30)
        return False

    def wait(self, worked_s: float) -> bool:
        """Waits for a burst of other processes to pass, and says whether they are still busy.

        Work on a quiet machine earns the patience, so one that is always busy is waited for only once.
        """
        self._patience_s = min(2 * PATIENCE_S, self._patience_s + 2 * worked_s)
        while (busy := self.are_busy()) and self._patience_s > 0:
            time.sleep(0.05)
            self._patience_s -= 0.05
        return busy
