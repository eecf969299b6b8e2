"""Decides where a point runs: here, on hosts over ssh, or on a Slurm partition."""

import functools
from typing import Any

from stepbench.errors import InputError, suggest
from stepbench.hardware.machine import automatic_device, torch_vendor
from stepbench.launch import slurm
from stepbench.plan.config import MachineConfig
from stepbench.records import Allocation, Machine
from stepbench.settings.spec import Spec


class Places:
    def __init__(self, here: Machine, machines: dict[str, MachineConfig], on_slurm: bool) -> None:
        self._here = here
        self._machines = machines
        self._on_slurm = on_slurm or bool(machines)
        self._gpus_per_node = functools.cache(slurm.gpus_per_node)

    def resolved(self, spec: Spec) -> Spec:
        """Gives a copy with its `machine` and `device` spelt out."""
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
        update = {"machine": name}
        if spec.get("device") == "auto":
            update["device"] = self._device(name) if self._on_slurm else automatic_device(self._here)
        return spec.updated(update)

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
        here = self._here
        if spec.get("device") == "cpu":
            return [here.cpu, here.threads]
        # Our ranks take the first few GPUs. A program without the setting `device` may use all that it sees.
        gpus = here.gpus[: spec.ranks()] if spec.get("device") else here.gpus
        return [here.cpu, here.threads, gpus, here.driver]

    def _given(self, name: str | None) -> MachineConfig:
        return MachineConfig() if name is None else self._machines[name]

    def _device(self, name: str | None) -> str:
        given = self._given(name)
        if given.gpu_type or given.gpus is not None:
            return "cpu" if given.gpus == 0 else "cuda"
        gpus = self._gpus_per_node(given.partition)
        return "cuda" if (torch_vendor() if gpus is None else gpus) else "cpu"
