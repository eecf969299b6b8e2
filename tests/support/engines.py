"""Builds tasks and trainers inside the test's own process."""

import pkgutil
import tempfile
from pathlib import Path
from unittest import mock

import torch
from accelerate import Accelerator

from stepbench.analysis.parity.limits import FP32, Side, arithmetic
from stepbench.passes.probes import probe_of, trail_of
from stepbench.programs.worker_reports import rank_reports
from stepbench.training.probe.steps import ProbedTrainer
from stepbench.training.probe.trail import TrailedTrainer
from stepbench.training.trainer import Trainer
from stepbench.worker import tasks
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.context import Context
from stepbench.worker.protocol import WorkerRequest
from stepbench.worker.recorder import StepRecorder
from stepbench.worker.worker import Worker
from stepbench.workloads import task_reference

CPU = torch.device("cpu")


def task(workload, features=None, rank=0, world_size=1, device="cpu", **settings):
    """`workload` is a built-in's name, or a class."""
    kind = pkgutil.resolve_name(task_reference(workload)) if isinstance(workload, str) else workload
    return kind(
        kind.Settings(device=device, **settings), Context(rank, world_size, torch.device(device), features)
    )


def trainer(workload, features=None, device="cpu", **settings):
    """A process can use only one kind of device."""
    return Trainer(task(workload, features, device=device, **settings), Accelerator(cpu=device == "cpu"))


def run_task(engine, name="timing", warmup_steps=0, steps=1, device=CPU, folder=None, **asked):
    """Lets the engine drive a task of the worker, with no launcher. Gives the channel, with its report."""
    channel = LauncherChannel(
        WorkerRequest(name, str(folder or tempfile.mkdtemp(dir=".")), "", warmup_steps, steps, **asked)
    )
    channel.report.rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    recorder = StepRecorder(device)
    with mock.patch("gc.freeze"):
        engine.drive(getattr(tasks, name)(Worker(channel, engine, recorder)), recorder)
    return channel


def timed(engine, steps, device=CPU):
    """Gives the stored report of a window of that many steps."""
    return rank_reports([run_task(engine, "plain", 0, steps, device).report])[0]


def described(engine, device=CPU):
    """Gives the stored report of one timed step, with its evidence and FLOPs."""
    return rank_reports([run_task(engine, "trial", device=device).report])[0]


def side(workload, features=None, steps=12, **settings):
    """Gives what a point's parity passes would leave."""

    def build(**instead):
        return Trainer(task(workload, features, **settings), Accelerator(cpu=True), **instead)

    def probe(name):
        channel = run_task(ProbedTrainer(build, name == "twin"), name, steps=steps)
        return probe_of([channel.report], 0, Path(channel.request.folder))

    kind = arithmetic(dict.fromkeys(("precision", "allreduce_dtype", "accumulate_dtype"), "fp32") | settings)
    return Side(probe("parity"), probe("twin"), kind)


def relative_error(tensors, references):
    """Over all the tensors together, by norm."""
    ours, theirs = (
        torch.cat([t.detach().double().flatten() for t in each]) for each in (tensors, references)
    )
    return float((ours - theirs).norm() / theirs.norm())


def as_it_is(workload, features=None, steps=12, **settings):
    """Gives the probe and the trail that a pass of the run as it is would leave."""
    channel = run_task(TrailedTrainer(trainer(workload, features, **settings)), "trail", steps=steps)
    reports, folder = [channel.report], Path(channel.request.folder)
    return Side(probe_of(reports, 0, folder), None, FP32), trail_of(reports, folder)
