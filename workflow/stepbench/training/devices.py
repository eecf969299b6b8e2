"""Joins the other ranks on the right device, and describes it."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator

from stepbench.errors import InputError, Unsupported
from stepbench.hardware import sensors
from stepbench.training.settings import DeviceSettings


def join(settings: DeviceSettings, chosen_automatically: bool = False) -> Accelerator:
    on_cpu = settings.device == "cpu"
    if on_cpu and chosen_automatically and torch.accelerator.is_available():
        raise InputError(
            f"torch sees a {torch.accelerator.current_accelerator()} device that planning did not find; "
            "set `device` to `cuda` or `cpu`"
        )
    if (
        not on_cpu
        and (count := torch.cuda.device_count() if torch.cuda.is_available() else 0) < settings.devices
    ):
        raise Unsupported(
            f"devices: {settings.devices} needs as many GPUs, and torch {torch.__version__} can use {count}"
        )
    if settings.ranks() > 1:
        # Left to itself, Accelerate takes MPI on CPUs wherever torch was built with it.
        if not on_cpu:
            torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
        # The supervisor keeps the time. One rank may compile or tune for longer than NCCL would wait.
        dist.init_process_group(
            "gloo" if on_cpu else "nccl", timeout=timedelta(seconds=settings.timeout + 60)
        )
    # Precision and compilation are applied by `switches`: Accelerate ignores fp16 on a CPU, and turns TF32 on
    # when it compiles.
    accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", dynamo_backend="no")
    if accelerator.num_processes != settings.ranks() or accelerator.device.type != settings.device:
        raise RuntimeError(
            f"{accelerator.num_processes} ranks joined on {accelerator.device.type}, "
            f"not {settings.ranks()} on {settings.device}"
        )
    return accelerator


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else str(torch.get_device_module(device).get_device_name(device))


def counters(device: torch.device) -> sensors.Reading | None:
    if device.type != "cuda":
        return None
    card: Any = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        return sensors.read(
            "amd", f"{card.pci_domain_id:04x}:{card.pci_bus_id:02x}:{card.pci_device_id:02x}.0"
        )
    return sensors.read("nvidia", f"GPU-{card.uuid}")


def peak_memory_mb(device: torch.device) -> float:
    """The tensors' peak on a GPU, and the process's on a CPU."""
    if device.type == "cpu":
        # getrusage would count the peak of the process that started this one.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    return torch.accelerator.max_memory_allocated(device) / 2**20


def libraries(device: torch.device) -> dict[str, str]:
    if device.type == "cpu":
        return {"cpu_instructions": torch.backends.cpu.get_cpu_capability()}
    versions = {
        "rocm" if torch.version.hip else "cuda": torch.version.hip or torch.version.cuda,
        "miopen" if torch.version.hip else "cudnn": torch.backends.cudnn.version(),
    }
    if dist.is_initialized():
        versions["rccl" if torch.version.hip else "nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return {library: str(version) for library, version in versions.items()}
