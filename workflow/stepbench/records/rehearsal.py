"""A step that was taken without its devices."""

from typing import Literal

from msgspec import Struct

from stepbench.records.plan import Point


class RehearsalRequest(Struct):
    """What a rehearsal's process is told."""

    point: Point
    folder: str
    features: str | None
    on_gpu: bool
    fakes_cuda: bool
    """Otherwise its tensors are on the CPU, whatever they stand for."""
    has_flash: bool
    """The flash and cuDNN kernels for attention came with the first GPUs that have bf16."""


class Rehearsal(Struct):
    status: Literal["ok", "crashed", "unsupported", "unknown"]
    reason: str = ""
    peak_mb: float | None = None
    """As `peak_memory_mb` would be: the tensors on a GPU, and the process on a CPU."""
    lasting_mb: float | None = None
    """Of that, what stays between two steps."""
    reads: list[str] = []
    """The places at which a step reads a value from the device."""
