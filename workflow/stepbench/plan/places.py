"""Decides where a point runs: here, on hosts over ssh, on a Slurm partition, or in a job of the user's."""

import functools
from pathlib import Path
from typing import Any

from stepbench import backends
from stepbench.errors import InputError, suggest
from stepbench.hardware.machine import automatic_device, torch_vendor
from stepbench.launch import slurm
from stepbench.launch.command_text import CommandText
from stepbench.launch.guarding import EVERYTHING
from stepbench.plan.config import MachineConfig
from stepbench.plan.nodes import node_count
from stepbench.processes.srun import NEEDS_NODES
from stepbench.records import Allocation, Machine, Values
from stepbench.settings.spec import Spec
from stepbench.switches.base import Place


def needs_the_held_job(spec: Spec, folder: Path) -> bool:
    """Says whether a point runs on the nodes of the Slurm job in which the sweep was started."""
    if spec.ours.hosts:
        return False
    if not spec.argv():
        return spec.node_count() > 1
    if spec.ours.nodes:  # Even one node is one of the job's, and not the login node.
        return True
    text = CommandText(spec.argv(), folder)
    if _keeps_slurms_srun(spec, text):
        return False
    return text.is_for_slurm or any(option.least > 1 for option in text.node_options())


def _keeps_slurms_srun(spec: Spec, text: CommandText) -> bool:
    """Slurm's own `srun` may start a command that needs nothing of ours in its tasks."""
    is_unwatched = bool(spec.readout()) and EVERYTHING in spec.ours.writes
    return is_unwatched and text.uses_srun and not (spec.ours.nodes or spec.ours.hosts)


class Places:
    def __init__(
        self,
        here: Machine,
        machines: dict[str, MachineConfig],
        on_slurm: bool,
        folder: Path,
        job: slurm.HeldJob | None = None,
    ) -> None:
        """With `job`, every point without `hosts` runs on that job's nodes."""
        self._here, self._machines, self._job = here, machines, job
        self._on_slurm = on_slurm or bool(machines)
        self._gpus_per_node = functools.cache(slurm.gpus_per_node)
        self._text = functools.cache(lambda *argv: CommandText(list(argv), folder))

    def resolved(self, spec: Spec) -> Spec:
        """Gives a copy with its `machine`, `device` and `nodes` spelt out."""
        settings = spec.ours
        if settings.hosts and self._on_slurm:
            raise InputError(
                "`hosts` is for machines without Slurm, which chooses its own; remove one of them"
            )
        if settings.machine is None and len(self._machines) > 1:
            raise InputError(f"needs the setting `machine`; choose from: {', '.join(self._machines)}")
        name = next(iter(self._machines), None) if settings.machine is None else settings.machine
        if name is not None and name not in self._machines:
            raise InputError(f"machine: '{name}' is not under `machines`; {suggest(name, self._machines)}")
        update: Values = {"machine": name}
        if spec.get("device") == "auto":
            is_slurms = self._on_slurm or (self._job and not settings.hosts)
            update["device"] = self._device(name) if is_slurms else automatic_device(self._here)
        return spec.updated(update | (self._nodes_of_a_command(spec) if spec.argv() else {}))

    def described(self, spec: Spec) -> Place:
        """Describes to the switches where a resolved point runs, as far as that is known before it has."""
        if device := spec.get("device"):
            on_gpu = device != "cpu"
        elif self.is_here(spec):
            on_gpu = bool(self._here.gpus)
        else:  # Hosts are not asked, and most have GPUs.
            on_gpu = bool(spec.ours.hosts) or self._device(spec.ours.machine) != "cpu"
        of_gpus = [each for each in backends.every() if each.vendor]
        found = [each for each in of_gpus if self._here.gpu_vendor in (None, each.vendor)]
        threads = self._job.cores if self._job and not spec.ours.hosts else self._here.threads
        return Place(
            found if on_gpu else [backends.of_vendor(None)],
            threads * spec.node_count(),
            spec.ranks(),
            spec.get("accumulation") or 1,
        )

    def is_here(self, spec: Spec) -> bool:
        return not (self._on_slurm or self.hosts(spec))

    def hosts(self, spec: Spec) -> list[str]:
        """Gives the machines that a point may use, where they are known already."""
        return spec.ours.hosts or (self._job.nodes if self._job else [])

    def allocation(self, spec: Spec) -> Allocation | None:
        if not self._on_slurm:
            return None
        given = self._given(spec.ours.machine)
        if device := spec.get("device"):
            gpus = spec.ours.devices if device == "cuda" else 0
        elif given.gpus is not None:
            gpus = given.gpus
        else:  # A step gets only the GPUs that its job has asked for, even on an exclusive node.
            gpus = 1 if given.gpu_type else self._gpus_per_node(given.partition) or 0
        return Allocation(
            given.partition, given.account, given.constraint, given.gpu_type, gpus, given.memory or 0
        )

    def hardware(self, spec: Spec) -> list[Any]:
        """Gives what stands for the hardware in a run id. Other machines are known by their names."""
        if allocation := self.allocation(spec):
            return [
                "slurm",
                allocation.partition,
                allocation.gpu_type,
                allocation.constraint,
                allocation.gpus,
                allocation.memory_mb,
            ]
        if spec.ours.hosts:
            return ["ssh"]
        if self._job:
            return ["slurm job", *self._job.share]
        here = self._here
        if spec.get("device") == "cpu":
            return [here.cpu, here.threads]
        # Our ranks take the first few GPUs. A program without the setting `device` may use all that it sees.
        gpus = here.gpus[: spec.ranks()] if spec.get("device") else here.gpus
        return [here.cpu, here.threads, gpus, here.driver]

    def _nodes_of_a_command(self, spec: Spec) -> Values:
        text, hosts = self._text(*spec.argv()), spec.ours.hosts
        if _keeps_slurms_srun(spec, text):
            return {}
        if self.is_here(spec) and text.leading_srun():
            raise InputError(NEEDS_NODES)
        in_the_job = len(self._job.nodes) if self._job else None
        count = node_count(spec, text, in_the_job, self._on_slurm)
        return {"nodes": count if count > 1 else spec.ours.nodes, "hosts": hosts[:count]}

    def _given(self, name: str | None) -> MachineConfig:
        return MachineConfig() if name is None else self._machines[name]

    def _device(self, name: str | None) -> str:
        given = self._given(name)
        if given.gpu_type or given.gpus is not None:
            return "cpu" if given.gpus == 0 else "cuda"
        gpus = self._gpus_per_node(self._job.partition if self._job else given.partition)
        return "cuda" if (torch_vendor() if gpus is None else gpus) else "cpu"
