"""Sets matrix products against what their device can do, by the roofline model."""

from dataclasses import dataclass

from stepbench.hardware.peaks import sheet_of
from stepbench.records import Gemm, Peaks, Profile

TOP = 8
LEAST_SHARE = 0.02
"""A misaligned shape is named only if it takes this share of all kernels' time."""
ALIGNMENT_BYTES = 16
_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "bf16": 2, "fp16": 2, "fp8": 1, "signed char": 1}


@dataclass(frozen=True)
class Roofs:
    peaks: Peaks
    source: str


@dataclass(frozen=True)
class Product:
    gemm: Gemm
    share: float
    """Its share of all kernels' time."""
    arithmetic: str
    flops_per_byte: float
    """Its arithmetic intensity, if each of its three matrices crosses the memory bus once."""
    roof_tflops: float | None
    is_under_memory: bool
    """Says whether its roof comes from the memory's bandwidth."""
    misaligned: list[int]
    """Those of its sizes that are no multiple of `multiple`."""

    @property
    def multiple(self) -> int:
        return ALIGNMENT_BYTES // _BYTES[self.arithmetic]

    @property
    def roof_share(self) -> float | None:
        return self.gemm.tflops / self.roof_tflops if self.gemm.tflops and self.roof_tflops else None


def roofs(card: Peaks | None, device: str) -> Roofs | None:
    if card:
        return Roofs(card, "the machine card")
    sheet = sheet_of(device)
    return (
        Roofs(Peaks(dict(sheet.tflops), sheet.gb_per_s), f"the {sheet.name}'s datasheet") if sheet else None
    )


def products(profile: Profile, limits: Roofs | None, uses_tf32: bool = False) -> list[Product]:
    """Rates each product, longest first. A trace gives the inputs' type, and not whether TF32 was on."""
    peaks = limits.peaks.gemm_tflops if limits else {}
    uses_tf32 |= any(
        "tf32" in kernel.name
        for kernel in profile.kernels
        if "gemm" in kernel.name and "implicit" not in kernel.name
    )
    uses_tf32 |= {"tf32", "fp32"} <= peaks.keys() and any(
        gemm.dtype == "fp32" and (gemm.tflops or 0) > 1.2 * peaks["fp32"] for gemm in profile.gemms
    )
    found, total_ns = [], sum(kernel.total_ns for kernel in profile.kernels) or 1
    for gemm in profile.gemms:
        kind = "tf32" if gemm.dtype == "fp32" and uses_tf32 else gemm.dtype
        if kind not in _BYTES or not (gemm.m and gemm.n and gemm.k):
            continue
        intensity = (
            2
            * gemm.m
            * gemm.n
            * gemm.k
            / _BYTES[kind]
            / (gemm.m * gemm.k + gemm.k * gemm.n + gemm.m * gemm.n)
        )
        roof, memory_roof = peaks.get(kind), intensity * limits.peaks.memory_gb_per_s / 1000 if limits else 0
        # One that passes the memory's roof found its matrices in a cache.
        is_under_memory = bool(roof and (gemm.tflops or 0) <= memory_roof < roof)
        multiple = (
            ALIGNMENT_BYTES // _BYTES[kind] if not profile.on_cpu and kind not in ("fp32", "fp64") else 1
        )
        odd = sorted({size for size in (gemm.m, gemm.n, gemm.k) if size % multiple and size > multiple})
        found.append(
            Product(
                gemm,
                gemm.total_ns / total_ns,
                kind,
                intensity,
                memory_roof if is_under_memory else roof,
                is_under_memory,
                odd,
            )
        )
    return found


def misaligned(found: list[Product]) -> list[Product]:
    """Gives the misaligned products that take long enough to matter."""
    return [each for each in found if each.misaligned and each.share >= LEAST_SHARE]
