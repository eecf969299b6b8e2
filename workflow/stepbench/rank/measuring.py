"""Joins one of our engines to the worker, with the checkpoints that the job reads and writes."""

import time
from collections.abc import Callable
from pathlib import Path

import torch

from stepbench import passes
from stepbench.records import Request
from stepbench.training.engine import Engine
from stepbench.worker import tasks
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.recorder import StepRecorder
from stepbench.worker.worker import Worker


def measure(
    request: Request, channel: LauncherChannel, device: torch.device, build: Callable[[], Engine]
) -> None:
    report, recorder, started = channel.report, StepRecorder(device), time.perf_counter()
    engine = build()
    if "checkpoint" in request.inputs:
        engine.load(Path(request.inputs["checkpoint"]))
    report.build_s = time.perf_counter() - started
    engine.final_checkpoint = Path(request.checkpoint) if request.checkpoint else None
    every = request.point.ours("checkpoint_every") if passes.of(request.job).is_run else None

    def save_if_due() -> None:
        """It is timed apart from the plain steps, and then counts as a chore."""
        if every and recorder.count % every == 0 and not report.is_whole:
            started = recorder.now()
            engine.save(Path(request.folder, "periodic.safetensors"))
            report.checkpoints_s.append(time.perf_counter() - started)
            recorder.restart_together()

    task = getattr(tasks, channel.request.task)(Worker(channel, engine, recorder))
    engine.drive(task, recorder, save_if_due if every else None)
