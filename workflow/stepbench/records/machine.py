"""The hardware that a run met."""

from msgspec import Struct


class Machine(Struct):
    cpu: str
    threads: int
    gpus: list[str] = []
    gpu_vendor: str | None = None
    driver: str | None = None
    architecture: str | None = None
    """Gives the first GPU's compute capability, such as `9.0`, or its target, such as `gfx942`."""
    gpu_ids: list[str] = []
    """Holds UUIDs on NVIDIA, and PCI addresses on AMD."""


class Peaks(Struct):
    """Holds the peak rates that one rank reached while all ranks did the same."""

    gemm_tflops: dict[str, float]
    """Gives the rate of matrix products, by precision."""
    memory_gb_per_s: float
    all_reduce_gb_per_s: float | None = None
    """Is the bus bandwidth, as nccl-tests counts it."""
