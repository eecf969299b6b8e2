"""The hardware that a run met."""

from msgspec import Struct


class Machine(Struct):
    cpu: str
    threads: int
    gpus: list[str] = []
    gpu_vendor: str | None = None
    driver: str | None = None
    architecture: str | None = None
    """Of the first GPU: a compute capability such as `9.0`, or a target such as `gfx942`."""
    gpu_ids: list[str] = []
    """UUIDs on NVIDIA, PCI addresses on AMD."""


class Peaks(Struct):
    """What one rank reached while all ranks did the same."""

    gemm_tflops: dict[str, float]
    """By precision."""
    memory_gb_per_s: float
    all_reduce_gb_per_s: float | None = None
    """Bus bandwidth, as nccl-tests counts it."""
