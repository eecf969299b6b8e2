"""What a rank does with its engine: time it, profile it, probe it, try a batch, or tune its GEMMs."""

import gc
import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from stepbench.analysis.figures import finding
from stepbench.context import Context
from stepbench.hardware import sensors
from stepbench.launch import memory
from stepbench.launch.ranks import probe_path, probed_ranks, trace_path, tuning_path
from stepbench.records import Order, RankReport, write_whole
from stepbench.training import card, contract, devices, gemm, probe, switches
from stepbench.training.loop import Engine, Window, as_steps, run_window
from stepbench.training.profiling import profiled_window
from stepbench.training.settings import DeviceSettings
from stepbench.training.trainer import Trainer

TRIAL_STEPS = 2
SETTLING_STEPS = 40
"""At most this many are added to the warm-up while a loss scale is still falling."""


def run(
    order: Order, build: Callable[[], Engine], settings: DeviceSettings, context: Context, folder: Path
) -> RankReport:
    job, device = order.job, context.device
    report = RankReport(context.rank, device=devices.name(device), libraries=devices.libraries(device))
    if job.kind == "card":
        report.peaks = card.measure(device)
        return report
    switches.prepare_process(settings, device)
    if job.kind == "tune":
        gemm.start_tuning(device)
    elif "tuning" in order.inputs:
        gemm.replay(tuning_path(Path(order.inputs["tuning"]), context.rank), device)
    started = time.perf_counter()
    engine = build()
    if job.kind == "parity":
        assert isinstance(engine, Trainer)
        taken = probe.take(engine)
        if context.rank in probed_ranks(context.world_size):
            np.savez(archive := io.BytesIO(), **taken._asdict())
            write_whole(probe_path(folder, context.rank), archive.getvalue())
        return report
    if job.kind == "trial":
        assert isinstance(engine, Trainer)
        engine.batches = contract.batches(engine.workload, engine.workload.largest_batches())
        pacer = _Pacer(engine, device, None)
        pacer.warm_up(1)  # until an update has made the optimiser's state
        report.work = pacer.run(TRIAL_STEPS).work()
        engine.describe(report)
        report.peak_memory_mb = devices.peak_memory_mb(device)
        return report
    if "checkpoint" in order.inputs:
        assert isinstance(engine, Trainer)
        engine.load(Path(order.inputs["checkpoint"]))
    build_s = time.perf_counter() - started
    # A full collection over torch's own objects takes a tenth of a second, and would land in some step.
    gc.freeze()

    pacer = _Pacer(engine, device, folder / "periodic.safetensors" if job.kind == "run" else None)
    if job.steps:
        warmup = pacer.warm_up(max(0, job.steps[0] - 1))
        window = profiled_window(engine, job.steps, device, trace_path(folder, context.rank))
    else:
        warmup = pacer.warm_up(settings.warmup_steps)
        engine.open_window()
        start = devices.counters(device)
        window = pacer.run(settings.steps)
        if start and (end := devices.counters(device)):
            # While it saves a checkpoint the GPU idles.
            report.power_w = None if pacer.checkpoints_s else sensors.power_w(start, end)
            report.warnings += sensors.throttling(start, end)

    report.checkpoints_s = pacer.checkpoints_s
    report.steps = as_steps(warmup, window)
    report.window_s = window.seconds
    report.work = window.work()
    report.data_wait_s = sum(step.data_wait_s for step in window.steps)
    report.first_step_s = build_s + report.steps.step_ms[0] / 1000
    report.peak_memory_mb = devices.peak_memory_mb(device)
    if order.checkpoint and not finding([report]):
        assert isinstance(engine, Trainer)
        engine.save(Path(order.checkpoint))
    if job.kind == "run":
        engine.describe(report)
        report.evidence |= switches.process_evidence(settings, device)
    if job.kind == "tune":
        # It took the same steps on the same data as a timed run will, so it has met every shape.
        report.tuned = gemm.freeze(tuning_path(folder, context.rank))
    return report


class _Pacer:
    """Runs steps, and stops the clock for the checkpoints that `checkpoint_every` asks for."""

    def __init__(self, engine: Engine, device: torch.device, checkpoint: Path | None) -> None:
        self._engine = engine
        self._device = device
        self._checkpoint = checkpoint
        self._every = engine.settings.checkpoint_every if checkpoint and isinstance(engine, Trainer) else None
        self._taken = 0
        self.checkpoints_s: list[float] = []

    def warm_up(self, count: int) -> Window:
        window = self.run(count)
        while (
            count
            and len(window.steps) < count + SETTLING_STEPS
            and not self._engine.is_settled(window.steps[-1])
        ):
            window += self.run(1)
        return window

    def run(self, count: int) -> Window:
        window = Window()
        while left := count - len(window.steps):
            stretch = min(left, self._every - self._taken % self._every) if self._every else left
            window += run_window(self._engine, stretch, self._device)
            self._taken += stretch
            if self._every and self._taken % self._every == 0:
                assert isinstance(self._engine, Trainer) and self._checkpoint
                started = time.perf_counter()
                self._engine.save(self._checkpoint)
                self.checkpoints_s.append(time.perf_counter() - started)
        return window


@contextmanager
def within_memory(order: Order, device: torch.device) -> Iterator[None]:
    """On the host the supervisor stops a rank that takes too much, and can miss a short peak."""
    whole_mb = None if device.type == "cpu" else torch.cuda.get_device_properties(device).total_memory / 2**20
    cap_mb = memory.cap_mb(order.job, order.point, whole_mb)
    if cap_mb and whole_mb:
        torch.cuda.set_per_process_memory_fraction(min(1.0, cap_mb / whole_mb), device.index)
    yield
    if cap_mb and devices.peak_memory_mb(device) > cap_mb:
        raise MemoryError(f"it used over the {cap_mb:,.0f} MiB that it may have")
