"""What the host was doing while its device had no work, from a PyTorch trace."""

import re
from collections import Counter

import numpy as np

from stepbench.readers.profiles.kineto_events import Event
from stepbench.readers.timeline import Intervals, covered_ns, gaps
from stepbench.records import Stalls

LONGEST_LAUNCH_NS = 2_000_000
"""A host that leaves its device alone for longer is doing something else than launching."""
_LOADER = "enumerate(DataLoader)#"
_WAITS = re.compile(r"(cu(da)?|hip)((Stream|Device|Event|Ctx)Synchronize|Memcpy(DtoH|WithStream)?(_\w+)?$)")
_COPY_TO_HOST = re.compile(r"DtoH.*Pageable")


def stalls_on_gpu(events: dict[str, list[Event]], operators: list[Event]) -> Stalls | None:
    """Splits the busiest device's idle time by cause. Gives None if the trace has nothing of the host."""
    work = [event for event in (*events["kernel"], *events["copy"]) if event.ts]
    if not (work and events["launch"]):
        return None
    busy_us = Counter[int | str]()
    for event in work:
        busy_us[event.pid] += round(event.dur)
    origin, device = work[0].ts, busy_us.most_common(1)[0][0]
    busy = _intervals([event for event in work if event.pid == device], origin)
    fetches = _intervals(_of_the_loader(events), origin)
    fetches = fetches[fetches[:, 0] < busy[:, 1].max()]
    loader_ns = covered_ns(busy, fetches) - covered_ns(busy)
    idle = np.diff(gaps(busy, fetches)).ravel()
    short_ns = int(idle[idle <= LONGEST_LAUNCH_NS].sum())

    # A wait after the last launch holds nothing up. Without the others the host would be that far ahead.
    last, launching, other_calls = 0.0, set(), []
    for call in events["launch"]:
        if "Launch" in call.name:
            last = call.ts if call.ts > last else last
            launching.add(call.tid)
        else:
            other_calls.append(call)
    blocking = {each.arguments().correlation for each in events["copy"] if _COPY_TO_HOST.search(each.name)}
    # A thread that only waits, as a watchdog does, is not the one that launches.
    waits = [
        call
        for call in other_calls
        if call.ts < last
        and call.tid in launching
        and (_WAITS.match(call.name) or ("Memcpy" in call.name and call.arguments().correlation in blocking))
    ]
    sync_ns = min(covered_ns(_intervals(waits, origin)), int(idle.sum()))
    return Stalls(
        span_ns=covered_ns(busy, fetches) + int(idle.sum()),
        loader_ns=loader_ns,
        sync_ns=sync_ns,
        launch_ns=max(0, short_ns - sync_ns),
        syncs=len(waits),
        sync_operator=_caller(max(waits, key=lambda event: event.dur), operators) if waits else "",
    )


def stalls_on_cpu(
    events: dict[str, list[Event]], operators: list[Event], collectives: list[Event]
) -> Stalls | None:
    if not (
        computing := [
            event
            for event in operators
            if event.name.startswith(("aten::", "mkldnn::", "Torch-Compiled", "CompiledFunction"))
        ]
    ):
        return None
    origin = computing[0].ts
    busy, fetches, sending = (
        _intervals(each, origin) for each in (computing, _of_the_loader(events), collectives)
    )
    everything = np.concatenate([busy, fetches, sending])
    return Stalls(
        span_ns=int(everything.max() - everything.min()),
        loader_ns=covered_ns(fetches),
        comm_ns=covered_ns(everything) - covered_ns(busy, fetches),
    )


def _of_the_loader(events: dict[str, list[Event]]) -> list[Event]:
    """Gives the training threads' DataLoader fetches. A thread that only prefetches makes nobody wait."""
    fetches = [event for event in events["host"] if event.name.startswith(_LOADER)]
    steps = (event for event in events["host"] if event.name.startswith(("ProfilerStep#", "Optimizer.step#")))
    training = {event.tid for event in steps} if fetches else set()
    return [event for event in fetches if event.tid in training or not training]


def _caller(call: Event, operators: list[Event]) -> str:
    around = (each for each in operators if each.tid == call.tid and each.ts <= call.ts < each.ts + each.dur)
    return min(
        (each for each in around if each.name.startswith("aten::")), key=lambda each: each.ts, default=call
    ).name


def _intervals(events: list[Event], origin: float) -> Intervals:
    spans = np.column_stack([[event.ts - origin for event in events], [event.dur for event in events]])
    return np.rint(1000 * spans.cumsum(1)).astype(np.int64)
