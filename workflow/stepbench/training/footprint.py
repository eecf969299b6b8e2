"""What a rank holds and keeps busy, which decides whether it can take turns with others."""

import threading
from contextlib import suppress

import psutil
import torch

from stepbench.records import Footprint
from stepbench.training import devices

_CONTEXT_MB = 1024
"""What a process takes of a GPU beside its allocator's blocks."""


def footprint(device: torch.device) -> Footprint:
    host_mb, share = devices.peak_memory_mb(torch.device("cpu")), 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            host_mb += child.memory_full_info().uss / 2**20
    if device.type != "cpu":
        whole = torch.get_device_module(device).get_device_properties(device).total_memory
        share = (torch.accelerator.max_memory_reserved(device) + _CONTEXT_MB * 2**20) / whole
    return Footprint(host_mb, share, has_helpers())


def has_helpers() -> bool:
    return threading.active_count() > 1 or bool(psutil.Process().children())
