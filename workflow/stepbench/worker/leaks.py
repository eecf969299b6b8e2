"""Finds memory that grows with every step.

Memory is read before and after the timed window, never inside it. Growth there may be an allocator warming
up, or kernels cached for each new length, so further untimed steps on batches of one shape must confirm it.
"""

from __future__ import annotations

import math
from collections.abc import Generator

import torch

from stepbench.worker import memory, ranks
from stepbench.worker.protocol import Leak
from stepbench.worker.recorder import StepRecorder

STRETCHES = 4
_LEAST_MB_PER_STEP = {"device": 1 / 64, "heap": 1 / 8, "resident": 1.0}
"""Slower growth is no leak. The resident size also moves with fragmentation, but sees every allocator."""
_STEADY = 0.4
"""Each stretch grows by at least this share of the mean of those before it."""

Levels = dict[str, float]


class LeakWatch:
    """Watches for a leak. Make it just before the timed window, `close` it after, and `confirm` last."""

    def __init__(self, recorder: StepRecorder) -> None:
        self._recorder, self._device = recorder, recorder.device
        self._before, self._steps, self._rates = self._levels_mb(), 0, Levels()

    def close(self, steps: int) -> None:
        self._steps, self._rates = steps, _growing(self._before, self._levels_mb(), steps)

    def confirm(self, steps_taken: int, cap_mb: float | None) -> Generator[None, None, Leak | None]:
        """Confirms a leak with further steps. All ranks take the same, as long as any has a suspect."""
        if not ranks.on_any_rank(bool(self._rates), self._device):
            return None
        room = {gauge: self._room_mb(gauge, cap_mb) for gauge in self._rates}
        steps_left = min((room[gauge] / rate for gauge, rate in self._rates.items()), default=math.inf)
        count = max(2, min(8, self._steps // 8))
        if not ranks.on_any_rank(steps_left < 2 * STRETCHES * count, self._device):
            rates = yield from self._steady(count)
        elif not ranks.on_any_rank(steps_left < STRETCHES + 2, self._device):
            rates = yield from self._steady(1)
        else:
            # Further steps would lose the run. Without a warm-up, the growth may be the optimiser's state.
            has_warmed_up = steps_taken > self._steps
            rates = {
                gauge: rate for gauge, rate in self._rates.items() if has_warmed_up and gauge != "resident"
            }
        leaks = [
            Leak(gauge != "device", rate, steps_taken + 1 + int(max(0, room[gauge]) / rate))
            for gauge, rate in rates.items()
            if gauge != "resident" or "heap" not in rates
        ]
        return min(leaks, key=lambda leak: leak.runs_out_at, default=None)

    def _steady(self, count: int) -> Generator[None, None, Levels]:
        yield
        found, before = {gauge: list[float]() for gauge in self._rates}, self._levels_mb()
        for _ in range(STRETCHES):
            for _ in range(count):
                yield
            rates = _growing(before, before := self._levels_mb(), count)
            found = {
                gauge: [*earlier, rates[gauge]]
                for gauge, earlier in found.items()
                if gauge in rates and rates[gauge] * len(earlier) >= _STEADY * sum(earlier)
            }
            if not ranks.on_any_rank(bool(found), self._device):
                break
        return {gauge: sum(rates) / len(rates) for gauge, rates in found.items()}

    def _levels_mb(self) -> Levels:
        self._recorder.read()  # It lets go of each micro-batch's loss, which takes 512 bytes of a GPU.
        return memory.levels_mb(self._device)

    def _room_mb(self, gauge: str, cap_mb: float | None) -> float:
        """Gives the memory left above the run's peak. `memory_limit` is the GPU's where there is one."""
        device = self._device
        if gauge == "device":
            gpu = getattr(torch, device.type)
            cap_mb = min(
                cap_mb or math.inf, (gpu.mem_get_info(device)[0] + gpu.memory_reserved(device)) / 2**20
            )
        elif device.type != "cpu" or not cap_mb:
            return memory.free_on_the_host_mb()
        return cap_mb - memory.peak_mb(device)


def _growing(before: Levels, after: Levels, steps: int) -> Levels:
    rates = {gauge: (after[gauge] - before[gauge]) / steps for gauge in after}
    return {gauge: rate for gauge, rate in rates.items() if rate >= _LEAST_MB_PER_STEP[gauge]}
