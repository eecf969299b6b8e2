"""Traces of the PyTorch profiler, from 2021 on."""

import re
from pathlib import Path

import numpy as np

from stepbench.readers.categories import is_torchs
from stepbench.readers.files import NoTimes
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.gaps import is_launch, lost_times
from stepbench.readers.profiles.kineto_events import Events, Trace
from stepbench.readers.profiles.kineto_gemms import gemms_on_cpu, gemms_on_gpu
from stepbench.readers.profiles.kineto_json import read_trace
from stepbench.readers.profiles.kineto_launchers import launched
from stepbench.readers.profiles.kineto_self_times import self_times
from stepbench.readers.profiles.kineto_stalls import stalls_on_cpu, stalls_on_gpu

# An object with the events in it, or the bare list of them.
SIGNATURE = re.compile(
    rb'(\xef\xbb\xbf)?\s*(\{\s*(?=").*"(traceEvents|schemaVersion|deviceProperties|distributedInfo)"'
    rb'|\[\s*\{.*"ph"\s*:)',
    re.DOTALL,
)

_OVERRUN_SHARE = 0.05
# In a trace whose clock has run for this long, a start of 0 is a lost start.
_LATE_US = 10**9


def read(path: Path, builder: ProfileBuilder) -> str:
    trace = read_trace(path)
    builder.rank, builder.world_size, builder.device_name = trace.rank, trace.world_size, trace.device_name
    steps = trace.annotations.named("ProfilerStep#")
    if trace.kernels or trace.copies:
        if steps:
            _find_backlog(trace, steps, builder)
        _add_gpu_work(trace.kernels, trace.copies, builder)
        builder.gemms = gemms_on_gpu(trace, builder.categories)
        builder.stalls = stalls_on_gpu(trace)
        _add_launches(trace, builder)
    elif any("Launch" in name for name in trace.launches.calls_by_name()):
        builder.notes.append("kernels were launched, but the profiler could not see the GPU")
    else:
        _add_cpu_work(trace, builder)
    _count_steps(steps, trace.operators or trace.launches, builder)
    return "kineto"


def _find_backlog(trace: Trace, steps: Events, builder: ProfileBuilder) -> None:
    """Notes, or drops, an earlier step's kernels that were still queued when the host began recording."""
    launches = trace.launches[trace.launches.start_us >= steps.start_us.min()]
    if not launches:
        return
    first_id = launches.correlation[launches.start_us.argmin()]
    kernels = trace.kernels[trace.kernels.start_us != 0].by_start()
    # Correlation ids rise with every launch.
    is_earlier = (kernels.correlation != 0) & (kernels.correlation < first_id)
    if is_earlier.all() or not (count := int(is_earlier.argmin())):
        return
    fate = "left out" if builder.steps_only else "in these totals"
    builder.notes.append(f"{count:,} kernels were launched before its first step, and are {fate}")
    if builder.steps_only:
        trace.kernels, trace.copies = (
            events[(events.start_us <= 0) | (events.start_us >= kernels.start_us[count])]
            for events in (trace.kernels, trace.copies)
        )


def _add_gpu_work(kernels: Events, copies: Events, builder: ProfileBuilder) -> None:
    if kernels and not (kernels.duration_us.any() or kernels.start_us.any()):
        raise NoTimes("the profiler gave every kernel a start and a duration of 0")
    origin = next(filter(None, (kernels or copies).start_us.data), 0)
    timeless = 0
    for group, is_copy in ((kernels, False), (copies, True)):
        has_time = (group.start_us != 0) | ((group.duration_us != 0) & (origin < _LATE_US))
        timed, lost = group[has_time], group[~has_time]
        starts = np.rint(1000 * (timed.start_us - origin)).astype(np.int64)
        ends = starts + np.rint(1000 * timed.duration_us).astype(np.int64)
        builder.launch_all(list(timed.names()), np.column_stack([starts, ends]), timed.device, is_copy)
        for name, microseconds in zip(lost.names(), lost.duration_us.data, strict=True):
            builder.add(name, 1000 * microseconds, is_copy=is_copy)
        timeless += len(lost)
    if timeless:
        builder.notes.append(lost_times(timeless))
    if _overrun_us(kernels) > _OVERRUN_SHARE * kernels.duration_us.sum():
        builder.notes.append("kernels of one stream overlap, so their totals exceed the time that they took")


def _add_cpu_work(trace: Trace, builder: ProfileBuilder) -> None:
    builder.on_cpu = True
    for name, microseconds in self_times(trace):
        builder.add(name, 1000 * microseconds)
    collectives = trace.annotations.named("gloo:")
    for name, microseconds in zip(collectives.names(), collectives.duration_us.data, strict=True):
        builder.add(name, 1000 * microseconds)
    builder.gemms = gemms_on_cpu(trace)
    builder.stalls = stalls_on_cpu(trace, collectives)


def _add_launches(trace: Trace, builder: ProfileBuilder) -> None:
    calls = trace.launches.calls_by_name()
    builder.launch_calls.update({name: count for name, count in calls.items() if is_launch(name)})
    # Following every kernel takes a tenth longer. It is needed to judge an operator that is not torch's own.
    builder.launched = launched(trace, trace.kernels[trace.kernels.has_name(builder.categories.is_doubtful)])
    if builder.with_launchers or not all(is_torchs(each.operator) for each in builder.launched):
        builder.launched = launched(trace, trace.kernels)


def _overrun_us(kernels: Events) -> float:
    """Adds up the time by which kernels start before the last one of their stream has ended."""
    kernels = kernels[np.lexsort((kernels.start_us, kernels.thread, kernels.device))]
    in_one_stream = (np.diff(kernels.device) == 0) & (np.diff(kernels.thread) == 0)
    overruns = np.minimum(kernels.duration_us[1:], kernels.end_us[:-1] - kernels.start_us[1:])
    return float(overruns[in_one_stream & (overruns > 0)].sum())


def _count_steps(steps: Events, work: Events, builder: ProfileBuilder) -> None:
    """Counts and times the steps that hold work. A profiler stopped by hand leaves an empty last step."""
    if work:
        starts = np.sort(work.start_us)
        steps = steps[starts.searchsorted(steps.start_us) < starts.searchsorted(steps.end_us, side="right")]
    if durations := dict(zip(steps.names(), steps.duration_us.data, strict=True)):
        builder.steps, builder.step_ms = len(durations), sum(durations.values()) / len(durations) / 1000
