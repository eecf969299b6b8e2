"""What a device was doing, from the intervals of its kernels and copies."""

import numpy as np
from numpy.typing import NDArray

from stepbench.records import Timeline

Intervals = NDArray[np.int64]
"""[count, 2]: start and end, in nanoseconds."""


def covered_ns(*groups: Intervals) -> int:
    """The length of the union."""
    intervals = np.concatenate(groups)
    if not len(intervals):
        return 0
    starts, ends = intervals[np.argsort(intervals[:, 0], kind="stable")].T
    reach = np.maximum.accumulate(ends)
    gaps = np.maximum(starts[1:] - reach[:-1], 0).sum()
    return int(reach[-1] - starts[0] - gaps)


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
