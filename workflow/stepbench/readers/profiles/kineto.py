"""Traces of the PyTorch profiler, from 2021 on."""

import bisect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path

import msgspec

from stepbench.readers.files import NoTimes, UnknownFormat
from stepbench.readers.profiles import json_files
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.gaps import is_launch
from stepbench.readers.profiles.kineto_events import Event
from stepbench.readers.profiles.kineto_gemms import gemms_on_cpu, gemms_on_gpu
from stepbench.readers.profiles.kineto_launchers import launched
from stepbench.readers.profiles.kineto_stalls import stalls_on_cpu, stalls_on_gpu

# An object with the events in it, or the bare list of them.
TELLING = re.compile(
    rb'(\xef\xbb\xbf)?\s*(\{\s*(?=").*"(traceEvents|schemaVersion|deviceProperties|distributedInfo)"'
    rb'|\[\s*\{.*"ph"\s*:)',
    re.DOTALL,
)

_KINDS = {
    **dict.fromkeys(("kernel", "Kernel"), "kernel"),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "copy"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime"), "launch"),
    **dict.fromkeys(("cpu_op", "Operator", "user_annotation"), "host"),
    **dict.fromkeys(("Trace", "python_function", "overhead"), "own"),
}
_OVERRUN_SHARE = 0.05
# In a trace whose clock has run for this long, a start of 0 is a lost start.
_LATE_US = 10**9
_START = attrgetter("ts")


class _Distributed(msgspec.Struct):
    rank: int | None = None
    world_size: int | None = None


class _Device(msgspec.Struct):
    name: str = ""


class _Trace(msgspec.Struct):
    deviceProperties: list[_Device] = []
    traceEvents: list[Event] | None = None
    distributedInfo: _Distributed | None = None


def read(path: Path, builder: ProfileBuilder) -> str:
    events: dict[str, list[Event]] = defaultdict(list)
    for event in _decode(path, builder):
        if event.ph == "X":
            events[_KINDS.get(event.cat, "foreign")].append(event)
    if list(events) == ["foreign"]:
        raise UnknownFormat("is in no known format: a Chrome trace, but not from the PyTorch profiler")
    steps, operators = list[Event](), list[Event]()
    for event in events["host"]:
        if event.name.startswith("ProfilerStep#"):
            steps.append(event)
        elif event.cat != "user_annotation":
            operators.append(event)
    if events["kernel"] or events["copy"]:
        if steps:
            _find_backlog(events, steps, builder)
        _add_gpu_work(events["kernel"], events["copy"], builder)
        builder.gemms = gemms_on_gpu(operators, events["launch"], events["kernel"], builder.categories)
        builder.stalls = stalls_on_gpu(events, operators)
        _add_launches(events, operators, builder)
    elif any("Launch" in event.name for event in events["launch"]):
        builder.notes.append("kernels were launched, but the profiler could not see the GPU")
    else:
        builder.on_cpu = True
        collectives = [e for e in events["host"] if e.cat == "user_annotation" and e.name.startswith("gloo:")]
        updates = [event for event in events["host"] if event.name.startswith("Optimizer.step#")]
        for name, microseconds in (*_self_times(operators, updates), *((e.name, e.dur) for e in collectives)):
            builder.add(name, 1000 * microseconds)
        builder.gemms = gemms_on_cpu(operators)
        builder.stalls = stalls_on_cpu(events, operators, collectives)
    _count_steps(steps, operators or events["launch"], builder)
    return "kineto"


def _decode(path: Path, builder: ProfileBuilder) -> list[Event]:
    trace = json_files.decode(path, _Trace | list[Event])
    events = trace.traceEvents if isinstance(trace, _Trace) else trace
    if events is None:
        raise UnknownFormat("is in no known format: JSON without `traceEvents`")
    if isinstance(trace, _Trace) and trace.distributedInfo:
        builder.rank, builder.world_size = trace.distributedInfo.rank, trace.distributedInfo.world_size
    if isinstance(trace, _Trace) and len(names := {each.name for each in trace.deviceProperties}) == 1:
        builder.device_name = names.pop()
    return events


def _find_backlog(events: dict[str, list[Event]], steps: list[Event], builder: ProfileBuilder) -> None:
    """Notes, or drops, an earlier step's kernels that were still queued when the host began recording."""
    began = min(step.ts for step in steps)
    launches = (launch for launch in events["launch"] if launch.ts >= began)
    first = min(launches, key=_START, default=None)
    if not first or not isinstance(first_id := first.arguments().correlation, int):
        return
    kernels = sorted((kernel for kernel in events["kernel"] if kernel.ts), key=_START)
    # Correlation ids rise with every launch.
    own = (
        n for n, kernel in enumerate(kernels) if int(kernel.arguments().correlation or first_id) >= first_id
    )
    if not (count := next(own, 0)):
        return
    fate = "left out" if builder.steps_only else "in these totals"
    builder.notes.append(f"{count:,} kernels were launched before its first step, and are {fate}")
    for kind in ("kernel", "copy") if builder.steps_only else ():
        events[kind] = [event for event in events[kind] if not 0 < event.ts < kernels[count].ts]


def _add_gpu_work(kernels: list[Event], copies: list[Event], builder: ProfileBuilder) -> None:
    if kernels and not any(kernel.dur or kernel.ts for kernel in kernels):
        raise NoTimes("the profiler gave every kernel a start and a duration of 0")
    origin = next((event.ts for event in kernels or copies if event.ts), 0)
    timeless = 0
    for group, is_copy in ((kernels, False), (copies, True)):
        for event in group:
            if event.ts or (event.dur and origin < _LATE_US):
                start = round(1000 * (event.ts - origin))
                builder.launch(event.name, start, start + round(1000 * event.dur), event.device(), is_copy)
            else:
                builder.add(event.name, 1000 * event.dur, is_copy=is_copy)
                timeless += 1
    if timeless:
        builder.notes.append(f"{timeless:,} calls have lost their times, so the totals may be too low")
    if _overrun_us(kernels) > _OVERRUN_SHARE * sum(kernel.dur for kernel in kernels):
        builder.notes.append("kernels of one stream overlap, so their totals exceed the time that they took")


def _add_launches(events: dict[str, list[Event]], operators: list[Event], builder: ProfileBuilder) -> None:
    calls = Counter(event.name for event in events["launch"])
    builder.launch_calls.update({name: count for name, count in calls.items() if is_launch(name)})
    # Following all kernels would take a tenth longer.
    names = {kernel.name for kernel in events["kernel"]}
    wanted = names if builder.with_launchers else set(filter(builder.categories.is_doubtful, names))
    if kernels := [kernel for kernel in events["kernel"] if kernel.name in wanted]:
        builder.launched = launched(operators, events["launch"], kernels)


def _overrun_us(kernels: list[Event]) -> float:
    ends: dict[tuple[int | str, int | str], float] = {}
    overrun = 0.0
    for kernel in sorted(kernels, key=_START):
        stream = kernel.device(), kernel.tid
        if (end := ends.get(stream, 0)) > kernel.ts:
            overrun += min(kernel.dur, end - kernel.ts)
        ends[stream] = kernel.ts + kernel.dur
    return overrun


def _count_steps(steps: list[Event], work: list[Event], builder: ProfileBuilder) -> None:
    """Counts and times the steps that hold work. A profiler stopped by hand leaves an empty last step."""
    starts = sorted(event.ts for event in work)
    durations = {
        step.name: step.dur
        for step in steps
        if not starts or bisect.bisect_left(starts, step.ts) < bisect.bisect_right(starts, step.ts + step.dur)
    }
    if durations:
        builder.steps, builder.step_ms = len(durations), sum(durations.values()) / len(durations) / 1000


def _self_times(operators: list[Event], updates: list[Event]) -> Iterator[tuple[str, float]]:
    """Yields each operator's self time: its time less that of the operators it called.

    An unfused optimiser is made of common operators, so those inside `updates` get a name of their own.
    """
    passes = sorted(each.ts + each.dur for each in operators if each.name.startswith("autograd::engine"))

    def span(update: Event) -> tuple[float, float]:
        """Gives an update's span, after the forward and backward passes of a closure, as in Lightning."""
        before = bisect.bisect_right(passes, end := update.ts + update.dur)
        return max(update.ts, passes[before - 1]) if before else update.ts, end

    spans = sorted(map(span, updates))

    def named(event: Event) -> str:
        before = bisect.bisect_right(spans, (event.ts, math.inf))
        return event.name + (" in Optimizer.step" if before and event.ts < spans[before - 1][1] else "")

    stack: list[Event] = []
    own: list[float] = []
    for event in sorted(operators, key=lambda event: (str(event.tid), event.ts, -event.dur)):
        while stack and (
            stack[-1].tid != event.tid or stack[-1].ts + stack[-1].dur <= event.ts + event.dur / 2
        ):
            yield named(stack.pop()), max(0, own.pop())
        if stack:
            own[-1] -= event.dur
        stack.append(event)
        own.append(event.dur)
    yield from ((named(event), max(0, time)) for event, time in zip(stack, own, strict=True))
