"""What the host was doing while its device had no work, from a PyTorch trace."""

import re

import numpy as np

from stepbench.readers.profiles.kineto_events import NOWHERE, Events, Trace, distinct, last_places
from stepbench.readers.timeline import Intervals, covered_ns, gaps
from stepbench.records import Stalls

LONGEST_LAUNCH_NS = 2_000_000
"""A host that leaves its device alone for longer is doing something else than launching."""
_LOADER = "enumerate(DataLoader)#"
_WAITS = re.compile(r"(cu(da)?|hip)((Stream|Device|Event|Ctx)Synchronize|Memcpy(DtoH|WithStream)?(_\w+)?$)")
_COPY_TO_HOST = re.compile(r"DtoH.*Pageable")


def stalls_on_gpu(trace: Trace) -> Stalls | None:
    """Splits the busiest device's idle time by cause. Gives None if the trace has nothing of the host."""
    work = trace.kernels + trace.copies
    work = work[work.start_us != 0]
    if not (work and trace.launches):
        return None
    busy_us = np.bincount(work.device, np.rint(work.duration_us))
    origin, device = work.start_us[0], max(distinct(work.device), key=lambda each: busy_us[each])
    busy = _intervals(work[work.device == device], origin)
    fetches = _intervals(_of_the_loader(trace), origin)
    fetches = fetches[fetches[:, 0] < busy[:, 1].max()]
    occupied_ns = covered_ns(busy, fetches)
    idle = np.diff(gaps(busy, fetches)).ravel()
    short_ns = int(idle[idle <= LONGEST_LAUNCH_NS].sum())
    waits = _waits(trace)
    sync_ns = min(covered_ns(_intervals(waits, origin)), int(idle.sum()))
    return Stalls(
        span_ns=occupied_ns + int(idle.sum()),
        loader_ns=occupied_ns - covered_ns(busy),
        sync_ns=sync_ns,
        launch_ns=max(0, short_ns - sync_ns),
        syncs=len(waits),
        sync_operator=_caller_of_longest(waits, trace.operators) if waits else "",
    )


def stalls_on_cpu(trace: Trace, collectives: Events) -> Stalls | None:
    if not (computing := trace.operators.named("aten::", "mkldnn::", "Torch-Compiled", "CompiledFunction")):
        return None
    origin = computing.start_us[0]
    busy, fetches, sending = (
        _intervals(each, origin) for each in (computing, _of_the_loader(trace), collectives)
    )
    everything = np.concatenate([busy, fetches, sending])
    return Stalls(
        span_ns=int(everything.max() - everything.min()),
        loader_ns=covered_ns(fetches),
        comm_ns=covered_ns(everything) - covered_ns(busy, fetches),
    )


def _waits(trace: Trace) -> Events:
    """Gives the calls in which the host waited for the device, without which it would be further ahead."""
    calls = trace.launches
    is_launch = calls.has_name(lambda name: "Launch" in name)
    # A wait after the last launch holds nothing up, nor does a thread that only waits, as a watchdog does.
    is_in_the_way = calls.start_us < calls.start_us[is_launch].max(initial=0)
    is_in_the_way &= last_places(calls.thread[is_launch], calls.thread) != NOWHERE
    blocking = trace.copies.correlation[trace.copies.has_name(_COPY_TO_HOST.search)]
    is_blocking_copy = calls.has_name(lambda name: "Memcpy" in name)
    is_blocking_copy &= last_places(blocking, calls.correlation) != NOWHERE
    return calls[~is_launch & is_in_the_way & (calls.has_name(_WAITS.match) | is_blocking_copy)]


def _of_the_loader(trace: Trace) -> Events:
    """Gives the training threads' DataLoader fetches. A thread that only prefetches makes nobody wait."""
    fetches, steps = trace.on_host(_LOADER), trace.on_host("ProfilerStep#", "Optimizer.step#")
    return fetches[last_places(steps.thread, fetches.thread) != NOWHERE] if steps else fetches


def _caller_of_longest(waits: Events, operators: Events) -> str:
    """Names the outermost of torch's operators around the longest wait, or else the call itself."""
    longest = waits.duration_us.argmax()
    start, thread = waits.start_us[longest], waits.thread[longest]
    around = operators[
        (operators.thread == thread) & (operators.start_us <= start) & (start < operators.end_us)
    ]
    return next(around.named("aten::").by_start().names(), waits.texts[waits.name[longest]])


def _intervals(events: Events, origin: float) -> Intervals:
    starts = events.start_us - origin
    return np.rint(1000 * np.column_stack([starts, starts + events.duration_us])).astype(np.int64)
