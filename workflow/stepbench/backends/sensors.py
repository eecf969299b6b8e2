"""Turns a GPU's counters into power and throttling. Whatever its back end does not give is None."""

from __future__ import annotations

import time
from collections import defaultdict

from stepbench.backends.base import Backend, Throttling

SHORTEST_S = 1
"""The shortest interval that gives a power figure: the counters move about ten times a second."""
THROTTLED_SHARE = 0.05


class Meter:
    """Reads a GPU's counters around each stretch of timed steps. They accumulate, so nothing has to poll."""

    def __init__(self, backend: Backend, gpu_id: str) -> None:
        self._backend, self._gpu_id = backend, gpu_id
        self._joules = self._seconds = self._ticks = 0.0
        self._throttled_ticks: dict[str, float] = defaultdict(float)

    def start(self) -> None:
        # Reading AMD's throttling takes 0.1 s, in which the GPU idles. So it stays outside the energy's span.
        self._throttling_at_start = self._backend.throttling(self._gpu_id)
        self._joules_at_start, self._started = self._backend.joules(self._gpu_id), time.monotonic()

    def stop(self) -> None:
        joules, seconds = self._backend.joules(self._gpu_id), time.monotonic() - self._started
        before = self._joules_at_start
        if before is not None and joules is not None and joules >= before and seconds >= SHORTEST_S:
            self._joules += joules - before
            self._seconds += seconds
        self._add_throttling(self._throttling_at_start, self._backend.throttling(self._gpu_id))

    def power_w(self) -> float | None:
        return self._joules / self._seconds if self._seconds else None

    def warnings(self) -> list[str]:
        return [
            f"a GPU was throttled by {cause} for over {THROTTLED_SHARE:.0%} of the timed window"
            for cause, ticks in self._throttled_ticks.items()
            if ticks > THROTTLED_SHARE * self._ticks
        ]

    def _add_throttling(self, start: Throttling | None, end: Throttling | None) -> None:
        if start and end:
            self._ticks += end.ticks - start.ticks
            for cause in sorted(start.by_cause.keys() & end.by_cause.keys()):
                self._throttled_ticks[cause] += end.by_cause[cause] - start.by_cause[cause]
