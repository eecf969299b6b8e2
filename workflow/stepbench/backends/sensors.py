"""A GPU's counters, and what two readings say. Whatever its back end does not give is None."""

from __future__ import annotations

from stepbench import backends
from stepbench.backends.base import SensorReading

SHORTEST_S = 1
"""The shortest interval that gives a power figure: the counters move about ten times a second."""
THROTTLED_SHARE = 0.05


def read(vendor: str, gpu_id: str) -> SensorReading:
    """Reads a GPU's counters. They accumulate, so nothing needs to poll while a run is timed."""
    return backends.of_vendor(vendor).read(gpu_id)


def power_w(start: SensorReading, end: SensorReading) -> float | None:
    seconds = end.seconds - start.seconds
    if start.joules is None or end.joules is None or seconds < SHORTEST_S or end.joules < start.joules:
        return None
    return (end.joules - start.joules) / seconds


def throttling(start: SensorReading, end: SensorReading) -> list[str]:
    if start.ticks is None or end.ticks is None:
        return []
    return [
        f"a GPU was throttled by {cause} for over {THROTTLED_SHARE:.0%} of the timed window"
        for cause, after in end.throttled_ticks.items()
        if after is not None
        and (before := start.throttled_ticks[cause]) is not None
        and after - before > THROTTLED_SHARE * (end.ticks - start.ticks)
    ]


def is_in_use(vendor: str, gpu_id: str) -> bool:
    """Says whether the GPU is busy. Ask while no rank of ours lives: a container's pids can't tell whose."""
    return backends.of_vendor(vendor).is_in_use(gpu_id)
