"""A rank's side of a profiler pass: it tells the profiler which steps to record."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import torch

from stepbench.hardware.profilers import PROFILER
from stepbench.training import devices
from stepbench.training.loop import Engine, Window
from stepbench.worker.marking import meet_on_the_host


def profiled_window(engine: Engine, steps: tuple[int, int], device: torch.device, trace: Path) -> Window:
    """The step before the first recorded one, if there is one, lets the profiler warm up."""
    lead, count = min(1, steps[0]), steps[1] - steps[0]
    backend = devices.backend(device)
    if os.environ[PROFILER] != "torch":
        _take(engine, lead, device)
        with backend.recording(torch, device, lambda: meet_on_the_host(torch)):
            return _take(engine, count, device)
    activities = [torch.profiler.ProfilerActivity.CPU]
    if backend.profiler_activity:
        activities.append(getattr(torch.profiler.ProfilerActivity, backend.profiler_activity))
    with torch.profiler.profile(
        activities=activities,
        schedule=torch.profiler.schedule(wait=0, warmup=lead, active=count, repeat=1),
        record_shapes=True,
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(trace)),
    ) as recorder:
        _take(engine, lead, device, recorder.step)
        return _take(engine, count, device, recorder.step)


def _take(
    engine: Engine, count: int, device: torch.device, after_step: Callable[[], None] = lambda: None
) -> Window:
    window = Window()
    for number in range(1, count + 1):
        started = time.perf_counter()
        window.steps.append(engine.step())
        # The device runs behind the host, and its kernels must fall on the right side of the edges.
        if number == count:
            devices.synchronise(device)
        window.step_ms.append(1000 * (time.perf_counter() - started))
        after_step()
    window.seconds = sum(window.step_ms) / 1000
    return window
