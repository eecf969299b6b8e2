"""Which operator launched each kernel of a PyTorch trace."""

from collections import Counter

import numpy as np

from stepbench.readers.profiles.kineto_events import NOWHERE, Events, Numbers, Trace, distinct, last_places
from stepbench.records import Launched


def launched(trace: Trace, kernels: Events) -> list[Launched]:
    """Gives the time of each of these kernels under each operator and shape, longest first."""
    owners = owners_of(kernels, trace.launches, trace.operators)
    kernels, operators = kernels[owners != NOWHERE], trace.operators[owners[owners != NOWHERE]]
    shapes = {
        number: " ".join(str(each) for each in trace.inputs(number).dims if each)
        for number in distinct(operators.inputs)
    }
    keys = zip(
        kernels.names(), operators.names(), map(shapes.__getitem__, operators.inputs.data), strict=True
    )
    times = Counter[tuple[str, str, str]]()
    for key, time_ns in zip(keys, np.rint(1000 * kernels.duration_us).astype(np.int64).data, strict=True):
        times[key] += time_ns
    return [Launched(*key, total_ns) for key, total_ns in times.most_common()]


def owners_of(kernels: Events, launches: Events, operators: Events) -> Numbers:
    """Gives the place of the innermost of these operators that launched each kernel, or NOWHERE.

    `External id` is missing from some AMD kernels, and names no operator in some NVIDIA traces, so a kernel
    is followed to its launch call, and that is placed by its time and thread.
    """
    calls = launches[last_places(kernels.correlation, launches.correlation) != NOWHERE].by_start()
    owners = np.full(len(calls), NOWHERE)
    for thread in distinct(calls.thread):
        of_thread = calls.thread == thread
        owners[of_thread] = _innermost(operators, thread, calls[of_thread])
    is_owned = owners != NOWHERE
    # The place NOWHERE is the last, so it picks the value that is appended.
    return np.append(owners[is_owned], NOWHERE)[last_places(calls.correlation[is_owned], kernels.correlation)]


def _innermost(operators: Events, thread: int, calls: Events) -> list[int]:
    """Finds the operator that began last among those around each call. The calls come in order of time."""
    # Most operators launch nothing, and need not be walked through.
    next_call = np.append(calls.start_us, np.inf)[calls.start_us.searchsorted(operators.start_us)]
    places = np.flatnonzero((operators.thread == thread) & (next_call <= operators.end_us))
    starts, durations = operators.start_us[places], operators.duration_us[places]
    order = np.lexsort((-places, -durations, starts))
    ordered, ends = places[order].data, (starts + durations)[order].data
    begun = starts[order].searchsorted(calls.start_us, side="right")
    owners, running, seen = list[int](), list[int](), 0
    for start, count in zip(calls.start_us.data, begun.data, strict=True):
        running += range(seen, count)
        seen = count
        while running and ends[running[-1]] < start:
            running.pop()
        owners.append(ordered[running[-1]] if running else NOWHERE)
    return owners
