"""A script's own training loop, as the worker's tasks see it."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from stepbench.switches.base import Run, Setup
from stepbench.switches.trace import OperatorTrace
from stepbench.worker import flops, ranks
from stepbench.worker.attach.probe import ScriptProbe
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.loop import TrainingLoop
from stepbench.worker.parity import ParityRecorder
from stepbench.worker.protocol import WorkerReport
from stepbench.worker.recorder import Steps


class ScriptLoop(TrainingLoop):
    is_endless = False

    def __init__(self, watcher: Watcher, channel: LauncherChannel, setup: Setup) -> None:
        self.setup, self._watcher, self._channel = setup, watcher, channel
        self._recorder, self._report = watcher.recorder, channel.report

    def is_settled(self) -> bool:
        return not self._watcher.finder.last.skipped

    def close_window(self, report: WorkerReport) -> None:
        if self._recorder.device.type == "cuda" and report.ranks == 1:
            used = sum(bool(torch.cuda.max_memory_allocated(n)) for n in range(torch.cuda.device_count()))
            report.gpus = max(1, used)

    def trained_parameters(self) -> Iterable[Tensor]:
        return self._watcher.trained_parameters().values()

    def has_helpers(self) -> bool:
        """Says whether its loader has workers. Threads say nothing, since even a progress bar has one."""
        return bool(self._report.batches.loader_workers)

    def complete_trace(self, trace: OperatorTrace) -> None:
        trace.loader_workers = self._report.batches.loader_workers if self._report.has_loader else None

    def add_evidence(self, trace: OperatorTrace, report: WorkerReport) -> None:
        report.precision = trace.precision

    def count_flops(self, count: flops.FlopCount) -> Steps:
        watcher = self._watcher

        def counted(model: object, run: Run) -> Run:
            if not isinstance(model, nn.Module):
                return run

            def counted_call(*args: Any, **kwargs: Any) -> Any:
                is_trainable = [each.requires_grad for each in model.parameters()]
                if torch.is_grad_enabled() and any(is_trainable):
                    factor = flops.BACKWARD_TOO
                    count.has_frozen_layers |= not all(is_trainable)
                else:  # A frozen teacher is part of the step, and evaluation is not.
                    factor = 0 if watcher.trains(model) else 1
                with count.forward_pass(model, factor):
                    return run(*args, **kwargs)

            return counted_call

        def give_up(error: Exception) -> None:
            count.error = error
            count.add_to(self._report, self.flops_advice)
            self._channel.end()

        steps = 1 if self.keep_one_shape() else flops.COUNTED_BATCHES
        watcher.wrappers.append(counted)
        on_error, watcher.on_error = watcher.on_error, give_up
        with flops.uncompiled():
            for _ in range(steps):
                yield
                count.end_step(watcher.finder.last.read().samples)
        watcher.wrappers.remove(counted)
        watcher.on_error = on_error

    def keep_one_shape(self) -> bool:
        """We cannot choose a script's batches, so this only says whether they have had one shape."""
        varies = len({tuple(step.shape) for step in self._report.timed}) > 1
        return not ranks.on_any_rank(varies, self._recorder.device)

    def memory_cap_mb(self, limit_mb: float | None) -> float | None:
        """Gives the limit only on a CPU, since a script's limit is always on the host's memory."""
        return None if self._recorder.is_on_gpu else limit_mb

    def start_parity(self, parity: ParityRecorder) -> None:
        self._probe = ScriptProbe(self._watcher, self._channel, parity)

    def parity_step(self, number: int) -> Generator[None, None, bool]:
        return self._probe.step(number)
