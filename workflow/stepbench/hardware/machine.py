"""Describes this machine and its software without importing torch."""

import functools
import importlib.metadata
import importlib.util
import os
import platform
import re
import runpy
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from stepbench.errors import InputError
from stepbench.records import Machine

_KFD_NODES = Path("/sys/class/kfd/kfd/topology/nodes")


class _Card(NamedTuple):
    name: str
    uuid: str
    id: str
    architecture: str


def probe(cores: int | None = None, env: Mapping[str, str] = os.environ) -> Machine:
    """`cores` is Snakemake's limit, which runs keep to."""
    available = len(os.sched_getaffinity(0))
    machine = Machine(cpu=_cpu_model(), threads=min(cores or available, available))
    _add_nvidia(machine, env)
    if not machine.gpus:
        _add_amd(machine, env)
    return machine


def automatic_device(machine: Machine) -> str:
    if not machine.gpus:
        return "cpu"
    if (built_for := torch_vendor()) != machine.gpu_vendor:
        raise InputError(
            f"this machine has a GPU ({machine.gpus[0]}) that torch {version('torch')} cannot use, as it is "
            f"built for {built_for or 'CPUs'}; install a matching torch, or set `device: cpu`"
        )
    return "cuda"


@functools.cache
def torch_vendor() -> str | None:
    spec = importlib.util.find_spec("torch")
    if not spec or not spec.origin:
        raise InputError("torch is not installed")
    build = runpy.run_path(str(Path(spec.origin).with_name("version.py")))
    return "amd" if build.get("hip") else "nvidia" if build.get("cuda") else None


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


def _add_nvidia(machine: Machine, env: Mapping[str, str]) -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return
    try:
        cards = []
        for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            uuid, (major, minor) = (
                pynvml.nvmlDeviceGetUUID(handle),
                pynvml.nvmlDeviceGetCudaComputeCapability(handle),
            )
            cards.append(_Card(pynvml.nvmlDeviceGetName(handle), uuid, uuid, f"{major}.{minor}"))
        visible = _visible(cards, env.get("CUDA_VISIBLE_DEVICES"))
        _add(machine, visible, "nvidia", pynvml.nvmlSystemGetDriverVersion())
    finally:
        pynvml.nvmlShutdown()


def _add_amd(machine: Machine, env: Mapping[str, str]) -> None:
    cards = []
    for node in sorted(_KFD_NODES.glob("[0-9]*"), key=lambda node: int(node.name)):
        try:
            lines = (node / "properties").read_text().splitlines()
        except OSError:  # a GPU that this container may not use
            continue
        found = defaultdict(int, {key: int(value) for key, value in map(str.split, lines)})
        if found["simd_count"]:
            product = Path(f"/sys/class/drm/renderD{found['drm_render_minor']}/device/product_name")
            name = product.read_text().strip() if product.exists() else ""
            place, target = found["location_id"], found["gfx_target_version"]
            cards.append(
                _Card(
                    name or f"AMD GPU {found['device_id']:#x}",
                    f"GPU-{found['unique_id']:016x}",
                    f"{found['domain']:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}",
                    f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}",
                )
            )
    runtime = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES"))
    module = Path("/sys/module/amdgpu/version")
    driver = module.read_text().strip() if module.exists() else platform.release()
    _add(machine, _visible(_visible(cards, env.get("ROCR_VISIBLE_DEVICES")), runtime), "amd", driver)


def _add(machine: Machine, cards: list[_Card], vendor: Literal["nvidia", "amd"], driver: str) -> None:
    if cards:
        machine.gpus, machine.gpu_ids = [card.name for card in cards], [card.id for card in cards]
        machine.gpu_vendor, machine.driver, machine.architecture = vendor, driver, cards[0].architecture


def _visible(cards: list[_Card], selection: str | None) -> list[_Card]:
    """Those that a variable's value selects, up to its first invalid entry."""
    if selection is None:
        return cards
    visible = []
    for entry in map(str.strip, selection.split(",")):
        if entry.startswith("MIG-") and cards:
            return [cards[0]._replace(name=f"{cards[0].name} {entry}", id=entry)]
        chosen = [
            card
            for index, card in enumerate(cards)
            if entry == str(index) or (entry.startswith("GPU-") and card.uuid.startswith(entry))
        ]
        if not chosen:
            break
        visible.append(chosen[0])
    return visible
