"""The one timed loop. Nothing in it waits for the device or reads a value from it."""

import itertools
import math
import time
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from stepbench.records import RankReport, Steps, Work
from stepbench.training.devices import synchronise


class Step(NamedTuple):
    """What one step did. Its tensors stay on the device until the window has closed."""

    work: dict[str, float]
    loss: Tensor | None = None
    lr: Tensor | float | None = None
    skipped: Tensor | None = None
    data_wait_s: float = 0


class Engine(Protocol):
    """What the loop drives."""

    def step(self) -> Step: ...

    def is_settled(self, last: Step) -> bool:
        """Whether the warm-up may end after this step."""

    def open_window(self) -> None:
        """Called just before the timed steps."""

    def describe(self, report: RankReport) -> None:
        """Adds evidence and other facts, once the window has closed."""


@dataclass
class Window:
    steps: list[Step] = field(default_factory=list)
    step_ms: list[float] = field(default_factory=list)
    seconds: float = 0

    def __add__(self, later: "Window") -> "Window":
        return Window.joined([self, later])

    @classmethod
    def joined(cls, windows: list["Window"]) -> "Window":
        steps, step_ms = (
            [step for each in windows for step in each.steps],
            [ms for each in windows for ms in each.step_ms],
        )
        return cls(steps, step_ms, sum(each.seconds for each in windows))

    def work(self) -> Work:
        totals = {unit: sum(step.work[unit] for step in self.steps) for unit in self.steps[0].work}
        return Work(totals.pop("samples"), totals.pop("flops", None), totals)


def run_window(engine: Engine, count: int, device: torch.device) -> Window:
    """`count` steps between two synchronisations, with a device event after each."""
    window = Window()
    events = [torch.Event(device, enable_timing=True) for _ in range(count + 1) if device.type != "cpu"]
    times: list[float] = []

    def mark() -> None:
        if events:
            events[len(times)].record(torch.accelerator.current_stream(device))
        times.append(time.perf_counter())

    if dist.is_initialized():
        dist.barrier()
    synchronise(device)
    mark()
    for _ in range(count):
        window.steps.append(engine.step())
        mark()
    synchronise(device)
    window.seconds = time.perf_counter() - times[0]

    if events:
        window.step_ms = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    else:
        window.step_ms = [1000 * (end - start) for start, end in itertools.pairwise(times)]
    return window


def as_steps(warmup: Window, timed: Window) -> Steps:
    steps = warmup.steps + timed.steps
    losses = [step.loss.item() for step in steps if step.loss is not None]
    return Steps(
        warmup=len(warmup.steps),
        step_ms=warmup.step_ms + timed.step_ms,
        loss=[loss if math.isfinite(loss) else None for loss in losses],
        lr=[float(step.lr) for step in steps if step.lr is not None],
        skipped=[bool(step.skipped) for step in steps if step.skipped is not None],
    )
