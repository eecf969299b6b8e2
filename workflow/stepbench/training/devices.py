"""Joins the other ranks on the right device."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist
from accelerate import Accelerator

from stepbench.errors import InputError, Unsupported
from stepbench.settings.training import DeviceSettings
from stepbench.switches.base import backend


def join(settings: DeviceSettings, chosen_automatically: bool = False) -> Accelerator:
    on_cpu, ranks = settings.device == "cpu", settings.devices * settings.nodes
    if on_cpu and chosen_automatically and torch.accelerator.is_available():
        raise InputError(
            f"torch sees a {torch.accelerator.current_accelerator()} device that planning did not find; "
            "set `device` to `cuda` or `cpu`"
        )
    if not on_cpu and (count := _count(settings.device)) < settings.devices:
        raise Unsupported(
            f"devices: {settings.devices} needs as many GPUs, and torch {torch.__version__} can use {count}"
        )
    if ranks > 1:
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
    if accelerator.num_processes != ranks or accelerator.device.type != settings.device:
        raise RuntimeError(
            f"{accelerator.num_processes} ranks joined on {accelerator.device.type}, "
            f"not {ranks} on {settings.device}"
        )
    return accelerator


def _count(device_type: str) -> int:
    module = torch.get_device_module(device_type)
    return module.device_count() if module.is_available() else 0


def leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def synchronise(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
