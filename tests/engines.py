"""Builds tasks and trainers inside the test's own process."""

import pkgutil

import torch
from accelerate import Accelerator

from stepbench.analysis.parity.limits import Side, arithmetic
from stepbench.training.context import Context
from stepbench.training.probe.steps import take, take_twin
from stepbench.training.trainer import Trainer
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


def side(workload, features=None, steps=12, **settings):
    """What a point's parity passes would leave."""

    def build(**instead):
        return Trainer(task(workload, features, **settings), Accelerator(cpu=True), **instead)

    kind = arithmetic(dict.fromkeys(("precision", "allreduce_dtype", "accumulate_dtype"), "fp32") | settings)
    return Side(take(build, steps), take_twin(build, steps), kind)


def relative_error(tensors, references):
    """Over all the tensors together, by norm."""
    ours, theirs = (
        torch.cat([t.detach().double().flatten() for t in each]) for each in (tensors, references)
    )
    return float((ours - theirs).norm() / theirs.norm())
