"""Finds memory that grows with every step.

Memory is read before and after the timed window, never inside it. Growth there may be an allocator warming
up, or kernels cached for each new length, so further untimed steps on batches of one shape must confirm it.
"""

import ctypes
import gc
import itertools
import math
import os
from collections.abc import Iterator

import psutil
import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from stepbench.records import Leak
from stepbench.training import devices
from stepbench.training.trainer import Trainer
from stepbench.training.workload import Batch

STRETCHES = 4
_LEAST_MB_PER_STEP = {"device": 1 / 64, "heap": 1 / 8, "resident": 1.0}
"""The resident size also moves with fragmentation, but sees every allocator."""
_STEADY = 0.4
"""Each stretch grows by at least this share of the mean of those before it."""

Levels = dict[str, float]


class LeakWatch:
    """Made just before the timed window. `close` follows it, and `confirm` comes last."""

    def __init__(self, engine: object, device: torch.device) -> None:
        self._engine, self._device = engine, device
        self._before, self._steps, self._rates = _levels(device), 0, Levels()

    def close(self, steps: int) -> None:
        self._steps, self._rates = steps, _growing(self._before, _levels(self._device), steps)

    def confirm(self, steps_taken: int, cap_mb: float | None) -> Leak | None:
        """Every rank takes the same further steps, as long as any of them has a suspect."""
        if not isinstance(trainer := self._engine, Trainer) or not self._on_any_rank(bool(self._rates)):
            return None
        room = {gauge: self._room_mb(gauge, cap_mb) for gauge in self._rates}
        steps_left = min((room[gauge] / rate for gauge, rate in self._rates.items()), default=math.inf)
        count = max(2, min(8, self._steps // 8))
        if not self._on_any_rank(steps_left < 2 * STRETCHES * count):
            rates = self._steady(trainer, count)
        elif not self._on_any_rank(steps_left < STRETCHES + 2):
            rates = self._steady(trainer, 1)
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

    def _steady(self, trainer: Trainer, count: int) -> Levels:
        trainer.batches = _of_one_shape(trainer.batches)
        trainer.step()
        found, before = {gauge: list[float]() for gauge in self._rates}, _levels(self._device)
        for _ in range(STRETCHES):
            for _ in range(count):
                trainer.step()
            rates = _growing(before, before := _levels(self._device), count)
            found = {
                gauge: [*earlier, rates[gauge]]
                for gauge, earlier in found.items()
                if gauge in rates and rates[gauge] * len(earlier) >= _STEADY * sum(earlier)
            }
            if not self._on_any_rank(bool(found)):
                break
        return {gauge: sum(rates) / len(rates) for gauge, rates in found.items()}

    def _room_mb(self, gauge: str, cap_mb: float | None) -> float:
        """What is left above the run's peak. `memory_limit` is the GPU's where there is one."""
        device = self._device
        if gauge == "device":
            free_mb = torch.get_device_module(device).mem_get_info(device)[0] / 2**20
            cap_mb = min(cap_mb or math.inf, free_mb + torch.accelerator.memory_reserved(device) / 2**20)
        elif device.type != "cpu" or not cap_mb:
            return psutil.virtual_memory().available / 2**20 / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return cap_mb - devices.peak_memory_mb(device)

    def _on_any_rank(self, holds: bool) -> bool:
        if not dist.is_initialized():
            return holds
        dist.all_reduce(flag := torch.tensor([float(holds)], device=self._device), dist.ReduceOp.MAX)
        return bool(flag.item())


def _of_one_shape(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Copies of one batch. The loader still makes its own, since it may be what leaks."""
    first = dict(next(batches))
    for _ in itertools.chain([first], batches):
        yield tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), first)


def _growing(before: Levels, after: Levels, steps: int) -> Levels:
    rates = {gauge: (after[gauge] - before[gauge]) / steps for gauge in after}
    return {gauge: rate for gauge, rate in rates.items() if rate >= _LEAST_MB_PER_STEP[gauge]}


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


def _levels(device: torch.device) -> Levels:
    gc.collect()
    levels = {"resident": psutil.Process().memory_info().rss}
    if mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None):
        mallinfo.restype = _Mallinfo
        levels["heap"] = (heap := mallinfo()).uordblks + heap.hblkhd
    if device.type != "cpu":
        levels["device"] = torch.accelerator.memory_allocated(device)
    return {gauge: size / 2**20 for gauge, size in levels.items()}
