"""Says what a script's memory is made of: at the peak of a step, or when it runs out."""

from __future__ import annotations

from collections.abc import Generator

import torch
from torch import nn

from stepbench.switches.base import Run
from stepbench.worker import memory
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.diagnosis.protocol import PEAK_SUFFIX, Peak
from stepbench.worker.diagnosis.tensors import TensorWatch
from stepbench.worker.protocol import FAILED
from stepbench.worker.recorder import Steps

_FILLED_SHARE = 0.9
"""The largest batch may fill this share of the memory, since an allocator wastes some."""


def peak_of_a_step(watcher: Watcher, limit_mb: float | None) -> Generator[None, None, Peak | None]:
    """Gives None if the script resizes its tensors, which no operator shows."""
    device = watcher.recorder.device
    watch = TensorWatch(device)
    before_update, watcher.before_update = watcher.before_update, lambda optimizer: _label(watch, watcher)
    whole_mb, used_mb = memory.room_mb(device, limit_mb), memory.peak_mb(device)
    _label(watch, watcher)
    with watch:
        yield
    watcher.before_update = before_update
    if watch.has_resized_storages:
        return None
    peak, step = watch.peak(), watcher.finder.last.read()
    unseen_mb = max(0, used_mb - peak.mb)
    if step.micro_batches and (growth := watch.growth_within(_FILLED_SHARE * whole_mb - unseen_mb)):
        peak.batch = round(step.samples / step.micro_batches)
        peak.largest_batch, peak.room_mb = int(growth * peak.batch), whole_mb
    return peak


def follow_until_full(watcher: Watcher, channel: LauncherChannel) -> Steps:
    """Follows the first steps, and saves each new peak at once, since the process may be killed next."""

    def save(watch: TensorWatch) -> None:
        _label(watch, watcher)
        channel.save(PEAK_SUFFIX, watch.peak())

    def from_the_first_call(model: object, run: Run) -> Run:
        if not watches and isinstance(model, nn.Module) and torch.is_grad_enabled() and watcher.trains(model):
            watches.append(watch := TensorWatch(next(model.parameters()).device, on_growth=save))
            save(watch)
            watch.__enter__()  # type: ignore[no-untyped-call]
        return run

    watches: list[TensorWatch] = []
    watcher.wrappers.append(from_the_first_call)
    watcher.on_compile = lambda: channel.end(FAILED)  # Compiled code hides its tensors.
    for _ in range(channel.request.steps):
        yield


def _label(watch: TensorWatch, watcher: Watcher) -> None:
    for optimizer in watcher.optimizers:
        watch.label((each for state in optimizer.state.values() for each in state.values()), "optimiser")
    watch.label(watcher.all_parameters(), "weights")
    watch.label((each.grad for each in watcher.trained_parameters().values()), "gradients")
