"""Takes an engine through its warm-up and its timed window, alone or in turns."""

import gc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from stepbench.hardware import sensors
from stepbench.hardware.backend import SensorReading
from stepbench.readers.figures import undisturbed
from stepbench.records import RankReport, Request
from stepbench.training import devices, turns
from stepbench.training.loop import Window, as_steps, run_window
from stepbench.worker import protocol
from stepbench.worker.compiling import compile_seconds
from stepbench.worker.guard_client import Delay

_CACHE_BYTES = 2**26


class Stopwatch:
    def __init__(
        self, build: Callable[[], Any], request: Request, device: torch.device, saves: bool = False
    ) -> None:
        """With `saves`, the clock stops for the checkpoints that `checkpoint_every` asks for."""
        started = time.perf_counter()
        self.engine = build()
        if "checkpoint" in request.inputs:
            self.engine.load(Path(request.inputs["checkpoint"]))
        self._build_s = time.perf_counter() - started
        self._request, self._device = request, device
        self._every = request.point.settings.get("checkpoint_every") if saves else None
        self._taken, self._delay = 0, Delay()
        self._checkpoints_s: list[float] = []
        self._turns: list[int] = []
        self._left_out: list[bool] = []
        self._kept: Window | None = None
        self._counters: list[tuple[SensorReading, SensorReading]] = []
        self._warmup, self.window = Window(), Window()
        # A full collection over torch's own objects takes a tenth of a second, and would land in some step.
        gc.freeze()

    def warm_up(self, count: int) -> None:
        self._warmup = self._run(count)
        while count and self._taken < count + protocol.SETTLING_STEPS:
            if self.engine.is_settled(self._warmup.steps[-1]):
                break
            self._warmup += self._run(1)
        self.engine.open_window()

    def time(self, count: int, in_turns: int = 0) -> None:
        """Between two turns, and after the last, other points run and this one is stopped."""
        self._turns, stretches, disturbed = protocol.stretches(count, in_turns), list[Window](), list[bool]()
        if in_turns:
            turns.wait_for_turn()
        for stretch in self._turns or [count]:
            start = devices.counters(self._device)
            self._delay.start()
            stretches.append(self._run(stretch))
            self._delay.stop()
            if start and (end := devices.counters(self._device)):
                self._counters.append((start, end))
            disturbed.append(bool(in_turns) and turns.wait_for_turn())
        self.window = Window.joined(stretches)
        if len(quiet := undisturbed(stretches, disturbed)) < len(stretches):
            self._kept = Window.joined(quiet)
            self._left_out = [
                bad for stretch, bad in zip(self._turns, disturbed, strict=True) for _ in range(stretch)
            ]

    def time_for(self, seconds: float, most: int, in_turns: bool) -> None:
        """As a turn, it starts on a quiet machine, and is taken again if it met another process's burst."""
        if in_turns:
            turns.wait_for_turn()
        for _ in range(turns.PILOT_TRIES):
            self._fill(seconds, most)
            if not (in_turns and turns.wait_for_turn()):
                break

    def _fill(self, seconds: float, most: int) -> None:
        """One step, then as many as fill the time on the slowest rank."""
        self.window = self._run(1)
        for _ in range(2):  # the first step may be unlike the rest
            figures = torch.tensor([self.window.seconds, seconds], device=self._device)
            if dist.is_initialized():
                dist.all_reduce(figures, dist.ReduceOp.MAX)
            (spent_s, seconds), taken = figures.tolist(), len(self.window.steps)
            self.window += self._run(min(most - taken, max(0, round((seconds / spent_s - 1) * taken))))

    def cold_ms(self) -> list[float]:
        """What a turn's first step pays for emptied caches and for waking its threads."""
        others, extra, disturbed = torch.empty(_CACHE_BYTES, dtype=torch.uint8), list[float](), list[bool]()
        for trial in range(1 + (count := min(protocol.COLD_TRIALS, len(self.window.steps)))):
            others.add_(1)
            disturbed.append(turns.wait_for_turn())
            if trial < count:
                first, second = run_window(self.engine, 2, self._device).step_ms
                extra.append(first - second)
        return undisturbed(extra, disturbed[1:])

    def finish(self, report: RankReport) -> None:
        """Fills in the timing, and saves the checkpoint that the next phase starts from."""
        report.steps = as_steps(self._warmup, self.window)
        report.steps.turns = self._turns
        report.steps.disturbed = [False] * len(self._warmup.steps) + self._left_out if self._kept else []
        kept = self._kept or self.window
        report.window_s, report.work = kept.seconds, kept.work()
        report.data_wait_s = sum(step.data_wait_s for step in kept.steps)
        report.first_step_s = self._build_s + report.steps.step_ms[0] / 1000
        report.compile_s = compile_seconds()
        report.peak_memory_mb = devices.peak_memory_mb(self._device)
        report.checkpoints_s = self._checkpoints_s
        powers = [power for pair in self._counters if (power := sensors.power_w(*pair)) is not None]
        # While it saves a checkpoint the GPU idles.
        report.power_w = sum(powers) / len(powers) if powers and not self._checkpoints_s else None
        report.warnings += self._delay.warnings(self.window.seconds)
        report.warnings += dict.fromkeys(
            text for pair in self._counters for text in sensors.throttling(*pair)
        )
        if self._request.checkpoint and not report.steps.divergence():
            self.engine.save(Path(self._request.checkpoint))

    def _run(self, count: int) -> Window:
        window = Window()
        while left := count - len(window.steps):
            stretch = min(left, self._every - self._taken % self._every) if self._every else left
            window += run_window(self.engine, stretch, self._device)
            self._taken += stretch
            if self._every and self._taken % self._every == 0:
                started = time.perf_counter()
                self.engine.save(Path(self._request.folder, "periodic.safetensors"))
                self._checkpoints_s.append(time.perf_counter() - started)
        return window
