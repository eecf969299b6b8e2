"""Describes this machine and its software without importing torch."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import re
import runpy
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stepbench import backends
from stepbench.backends import host
from stepbench.errors import InputError
from stepbench.records import Machine


def probe(cores: int | None = None, env: Mapping[str, str] = os.environ) -> Machine:
    """Describes this machine's CPU and GPUs. `cores` is Snakemake's limit, which runs keep to."""
    available = host.cores()
    machine = Machine(cpu=_cpu_model(), threads=min(cores or available, available))
    for backend in backends.every():
        if (found := backend.find(env)) and (cards := found.cards):
            machine.gpus, machine.gpu_ids = [card.name for card in cards], [card.id for card in cards]
            machine.gpu_vendor, machine.driver = backend.vendor, found.driver
            machine.architecture = cards[0].architecture
            break
    return machine


def automatic_device(machine: Machine) -> str:
    if not machine.gpus:
        return "cpu"
    if (built_for := torch_vendor()) != machine.gpu_vendor:
        raise InputError(
            f"this machine has a GPU ({machine.gpus[0]}) that torch {version('torch')} cannot use, as it is "
            f"built for {built_for or 'CPUs'}; install a matching torch, or set `device: cpu`"
        )
    return backends.of_vendor(built_for).device_type


def touched_gpu() -> bool:
    """Says whether this process has initialised a GPU's runtime, which a forked child could then not use."""
    held = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # closed since it was listed
            held.add(str(descriptor.readlink()))
    return any(file in held for backend in backends.every() for file in backend.driver_files)


@functools.cache
def torch_vendor() -> str | None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise InputError("torch is not installed")
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return next((backend.vendor for backend in backends.every() if backend.is_built_in(build)), None)


@functools.cache
def version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _cpu_model() -> str:
    fields = dict(re.findall(r"^([^\t:\n]+)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    if "model name" not in fields:
        return (
            f"{platform.machine()} {fields.get('CPU implementer', '')} {fields.get('CPU part', '')}".strip()
        )
    # Virtual machines give one name, such as "AMD EPYC", to several generations.
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"
