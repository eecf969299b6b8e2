"""Bundles what one rank's worker has: its request, its training loop, its clock and its report."""

from __future__ import annotations

import platform
from dataclasses import dataclass

import torch

from stepbench import backends
from stepbench.worker import memory, ranks
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.compiling import compile_seconds
from stepbench.worker.loop import TrainingLoop
from stepbench.worker.protocol import WorkerReport, WorkerRequest
from stepbench.worker.recorder import StepRecorder, gpu_id


@dataclass(frozen=True)
class Worker:
    channel: LauncherChannel
    loop: TrainingLoop
    recorder: StepRecorder

    @property
    def request(self) -> WorkerRequest:
        return self.channel.request

    @property
    def report(self) -> WorkerReport:
        return self.channel.report

    @property
    def device(self) -> torch.device:
        return self.recorder.device

    def wait_for_turn(self) -> bool:
        """Gives whether the last turn was disturbed. A run that is alone does not wait."""
        if not self.request.turns:
            return False
        self.recorder.now()  # The device's work must not run into another point's turn.
        ranks.let_the_watchdog_catch_up(self.device)
        return self.channel.wait_for_turn()

    def sum_up(self) -> None:
        """Delivers the steps so far. From here on, the report stands even if the script ends."""
        report, device = self.report, self.device
        report.steps, report.is_whole = self.recorder.read(), True
        report.peak_memory_mb, report.compile_s = memory.peak_mb(device), compile_seconds()
        report.params = sum(each.numel() for each in self.loop.trained_parameters()) or None
        report.power_w = self.recorder.power_w()
        found = self.recorder.warnings(sum(step.ms for step in report.timed) / 1000)
        report.warnings += [each for each in found if each not in report.warnings]
        describe_process(report, device)
        self.loop.close_window(report)
        self.channel.deliver()


def describe_process(report: WorkerReport, device: torch.device) -> None:
    report.device = "cpu" if device.type == "cpu" else getattr(torch, device.type).get_device_name(device)
    report.gpu_ids = list(filter(None, [gpu_id(device)]))
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    report.libraries = versions | backends.of_device(torch, device).libraries(torch)
