"""What a device was doing, from the intervals of its kernels and copies."""

import numpy as np
from numpy.typing import NDArray

from stepbench.records import Timeline

Intervals = NDArray[np.int64]
"""[count, 2]: start and end, in nanoseconds."""


def gaps(*groups: Intervals) -> Intervals:
    """Gives the gaps between the intervals of all groups."""
    intervals = np.concatenate(groups)
    starts, ends = intervals[np.argsort(intervals[:, 0], kind="stable")].T
    between = np.column_stack([np.maximum.accumulate(ends)[:-1], starts[1:]])
    return between[between[:, 0] < between[:, 1]]


def covered_ns(*groups: Intervals) -> int:
    """Gives the length of the union of all intervals."""
    intervals = np.concatenate(groups)
    return int(intervals.max() - intervals.min() - np.diff(gaps(intervals)).sum()) if len(intervals) else 0


def timeline(compute: Intervals, comm: Intervals, copies: Intervals) -> Timeline:
    everything = np.concatenate([compute, comm, copies])
    span = int(everything[:, 1].max() - everything[:, 0].min())
    computing, in_kernels, busy = covered_ns(compute), covered_ns(compute, comm), covered_ns(everything)
    return Timeline(
        span_ns=span,
        idle_ns=span - busy,
        compute_ns=computing,
        comm_ns=covered_ns(comm),
        exposed_comm_ns=in_kernels - computing,
        exposed_copy_ns=busy - in_kernels,
    )
