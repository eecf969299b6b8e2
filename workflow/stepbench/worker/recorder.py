"""How a step is timed, for our trainer and for scripts alike.

On a GPU each step ends with an event in the device's stream. So nothing waits for the device, or reads a
value from it, until the window has closed.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch

from stepbench import backends
from stepbench.backends.base import or_none
from stepbench.backends.sensors import Meter
from stepbench.worker import clock, ranks
from stepbench.worker.guard_client import Delay
from stepbench.worker.protocol import Step

Steps = Iterator[None]
"""In such a generator, each `yield` lets the training loop take one step."""
_STEPS_BETWEEN_VOTES = 8
"""Ranks must agree on when time is up, and that makes them wait for their devices."""


class TakenStep(Protocol):
    """Holds what a step did, with its tensors still on the device."""

    def read(self) -> Step: ...


class StepRecorder:
    def __init__(self, device: torch.device | None = None) -> None:
        self.set_device(device or torch.device("cpu"))
        self.count = 0
        """Counts the ended steps. A script's hooks read it often, and a property would slow them."""
        self._steps: list[Step] = []
        self._unread: list[tuple[TakenStep, Any, Any]] = []
        self._start: Any = None
        """Marks the start of the step under way, as a time on the host's clock or as a device's event."""
        self._last_end: Any = 0.0
        self._guard_delay = Delay()
        self._meter: Meter | None = None

    def set_device(self, device: torch.device) -> None:
        """Sets the device whose work is timed. A script's is known only at its first update."""
        self.device, self.is_on_gpu = device, device.type != "cpu"

    def begin(self) -> None:
        """Starts the clock for a script's first step, unless it is running."""
        if self._start is None:
            self._start = clock.now()

    def end_step(self, taken: TakenStep) -> None:
        if not self.count:
            self.begin()
        start, end = self._start, self._mark()
        self._start = self._last_end = end
        if self.is_on_gpu and isinstance(start, float):
            end = self.now()
        self._unread.append((taken, start, end))
        self.count += 1

    @property
    def last_ended(self) -> float:
        """Gives the host's time at the end of the last step. On a GPU that is later than its last launch."""
        if isinstance(self._last_end, float):
            return self._last_end
        present = self._mark()
        return self.now() - self._last_end.elapsed_time(present) / 1000

    def restart(self) -> None:
        """Leaves out the time since the last step, which was spent on work of our own."""
        self.now()
        self._start = self._mark()

    def restart_together(self) -> None:
        """Also waits for the other ranks, whose lateness would otherwise count in the next step."""
        ranks.wait_for_all(self.device)
        self.restart()

    def now(self) -> float:
        """Gives the host's time, once the device has caught up."""
        if self.is_on_gpu:
            getattr(torch, self.device.type).synchronize(self.device)
        return clock.now()

    def time(self, count: int, seconds: float | None = None) -> Steps:
        """Takes one stretch of timed steps, between two synchronisations. `seconds` ends it early."""
        if meter := self._find_meter():
            self.now()
            meter.start()
        self.restart_together()
        self._guard_delay.start()
        first = self.count
        deadline = clock.now() + (seconds or 0)
        asks_every = _STEPS_BETWEEN_VOTES if ranks.have_peers() else 1
        for number in range(1, count + 1):
            yield
            if not self.is_on_gpu:
                self._read_off_the_clock()
            if seconds is not None and number % asks_every == 0 and self._has_passed(deadline):
                break
        self.now()
        if self.count > first:
            self._count_other_streams()
        self._guard_delay.stop()
        if meter:
            meter.stop()

    def read(self, first: int = 0) -> list[Step]:
        """Gives the steps from that one on. They are filled in only now, so that taking them cost little.

        Afterwards the recorder holds no tensor, so memory that is read then is the program's own.
        """
        self.now()
        for taken, start, end in self._unread:
            step = taken.read()
            step.ms = 1000 * (end - start) if isinstance(end, float) else start.elapsed_time(end)
            self._steps.append(step)
        self._unread.clear()
        return self._steps[first:]

    def power_w(self) -> float | None:
        return self._meter.power_w() if self._meter else None

    def warnings(self, timed_s: float) -> list[str]:
        """Says what else than the training may have slowed the timed steps."""
        return [*self._guard_delay.warnings(timed_s), *(self._meter.warnings() if self._meter else [])]

    def _read_off_the_clock(self) -> None:
        """Lets go of a CPU step's tensors at once.

        Even a kept loss splits the free space of malloc's heap, which then grows by megabytes with each step.
        """
        began = clock.now()
        self.read(self.count)
        self._start += clock.now() - began

    def _count_other_streams(self) -> None:
        """Ends the last step now that the device is idle. Its event has waited only for its own stream."""
        if self.is_on_gpu and self._unread and not isinstance(self._unread[-1][1], float):
            taken, start, _ = self._unread[-1]
            self._start = self._last_end = self._mark()
            self._unread[-1] = taken, start, self._last_end

    def _has_passed(self, deadline: float) -> bool:
        is_late = clock.now() > deadline
        return ranks.on_any_rank(is_late, self.device) if ranks.have_peers() else is_late

    def _mark(self) -> Any:
        if not self.is_on_gpu:
            return clock.now()
        gpu = getattr(torch, self.device.type)
        (event := gpu.Event(enable_timing=True)).record(gpu.current_stream(self.device))
        return event

    def _find_meter(self) -> Meter | None:
        if not self._meter and (found := gpu_id(self.device)):
            self._meter = Meter(backends.of_device(torch, self.device), found)
        return self._meter


def gpu_id(device: torch.device) -> str | None:
    """Gives the id by which the vendor's library knows a GPU. An old torch does not give it."""
    return or_none(backends.of_device(torch, device).sensor_id, torch, device)


def read_update(step: Step, losses: Iterable[Any], lr: Any, skipped: Any) -> Step:
    """Fills in what a step left as tensors: its micro-batches' losses, its learning rate and any overflow."""
    values = [float(getattr(each, "_local_tensor", each)) for each in losses if each is not None]
    step.has_loss = bool(values)
    step.loss = sum(values) if values and math.isfinite(sum(values)) else None
    step.lr = None if lr is None else float(lr)
    step.skipped = None if skipped is None else bool(skipped)
    return step
