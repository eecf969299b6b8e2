"""The request and the result of a rehearsal, which takes a step without its devices."""

from typing import Literal

from msgspec import Struct

from stepbench.records.plan import Point


class RehearsalRequest(Struct):
    """Holds what a rehearsal's process is told."""

    point: Point
    folder: str
    features: str | None
    on_gpu: bool
    fakes_cuda: bool
    """Says whether its fake tensors are CUDA ones. Otherwise they are on the CPU, whatever they stand for."""
    has_flash: bool
    """Says whether the GPU has flash and cuDNN attention, which came with the first GPUs that have bf16."""


class Rehearsal(Struct):
    status: Literal["ok", "crashed", "unsupported", "unknown"]
    reason: str = ""
    peak_mb: float | None = None
    """Predicts `peak_memory_mb`: the tensors on a GPU, and the process on a CPU."""
    lasting_mb: float | None = None
    """Is the part of the peak that stays between two steps."""
    reads: list[str] = []
    """Lists the places at which a step reads a value from the device."""
