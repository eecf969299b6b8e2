"""Joins the other ranks on the right device, and describes it."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from accelerate import Accelerator

from stepbench.errors import InputError, Unsupported
from stepbench.hardware import backends
from stepbench.hardware.backend import Backend, SensorReading
from stepbench.settings.names import hooks
from stepbench.settings.training import DeviceSettings


def join(settings: DeviceSettings, chosen_automatically: bool = False) -> Accelerator:
    on_cpu = settings.device == "cpu"
    if on_cpu and chosen_automatically and torch.accelerator.is_available():
        raise InputError(
            f"torch sees a {torch.accelerator.current_accelerator()} device that planning did not find; "
            "set `device` to `cuda` or `cpu`"
        )
    if not on_cpu and (count := _count(settings.device)) < settings.devices:
        raise Unsupported(
            f"devices: {settings.devices} needs as many GPUs, and torch {torch.__version__} can use {count}"
        )
    if hooks(settings).ranks() > 1:
        # Left to itself, Accelerate takes MPI on CPUs wherever torch was built with it.
        device = (
            torch.device("cpu") if on_cpu else torch.device(settings.device, int(os.environ["LOCAL_RANK"]))
        )
        if not on_cpu:
            torch.accelerator.set_device_index(device.index)
        # The supervisor keeps the time. One rank may compile or tune for longer than NCCL would wait.
        patience = timedelta(seconds=settings.timeout + 60)
        # Without its device, NCCL's barrier guesses one from the rank.
        dist.init_process_group(
            backend(device).collectives, timeout=patience, device_id=None if on_cpu else device
        )
    # Precision and compilation are applied by `switches`: Accelerate ignores fp16 on a CPU, and turns TF32 on
    # when it compiles.
    accelerator = Accelerator(cpu=on_cpu, mixed_precision="no", dynamo_backend="no")
    if accelerator.num_processes != hooks(settings).ranks() or accelerator.device.type != settings.device:
        raise RuntimeError(
            f"{accelerator.num_processes} ranks joined on {accelerator.device.type}, "
            f"not {hooks(settings).ranks()} on {settings.device}"
        )
    return accelerator


def _count(device_type: str) -> int:
    module = torch.get_device_module(device_type)
    return module.device_count() if module.is_available() else 0


def backend(device: torch.device) -> Backend:
    return backends.of_device(torch, device)


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def name(device: torch.device) -> str:
    return "cpu" if device.type == "cpu" else str(torch.get_device_module(device).get_device_name(device))


def counters(device: torch.device) -> SensorReading | None:
    gpu_id = backend(device).sensor_id(torch, device)
    return backend(device).read(gpu_id) if gpu_id else None


def peak_memory_mb(device: torch.device) -> float:
    """The tensors' peak on a GPU, and the process's on a CPU."""
    return backend(device).peak_memory_mb(torch, device)


def libraries(device: torch.device) -> dict[str, str]:
    return backend(device).libraries(torch)
