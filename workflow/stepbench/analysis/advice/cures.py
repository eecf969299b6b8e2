"""Finds in a profile what bounds its step, and names a setting to try for each bound."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stepbench.analysis.advice import roofline
from stepbench.analysis.advice.bounds import Bound, bounds, large
from stepbench.analysis.advice.roofline import Product, Roofs
from stepbench.analysis.breakdown import Breakdown, breakdown
from stepbench.records import Profile, Values

if TYPE_CHECKING:  # `stepbench kernels` is spared the third of a second that it takes to import
    from stepbench.analysis.row import Row


_WORTH_ANOTHER_TYPE = 1.3
_NEAR_THE_ROOF = 0.7


@dataclass(frozen=True)
class Advice:
    bounds: list[Bound] = field(default_factory=list)
    """The largest bound comes first."""
    found: Breakdown | None = None
    products: list[Product] = field(default_factory=list)
    """The matrix products of the first rank."""
    roofs: Roofs | None = None
    settings: Values = field(default_factory=dict)
    """The settings that stepbench can change. There are none for someone else's trace."""

    def cure(self, bound: Bound) -> str:
        """Gives the remedy for a bound, as words that follow "Try"."""
        match bound.kind:
            case "loader":
                return (
                    "more `loader_workers`"
                    if "loader_workers" in self.settings
                    else "more workers in the loader"
                )
            case "launches":
                return self._fewer_launches()
            case "synchronisation":
                return self._fewer_waits()
            case "communication":
                return self._less_communication()
            case "copies":
                return "to keep data on the device, or to copy from pinned memory on a stream of its own"
            case "unknown":
                return "a profile of the host's Python"
            case "matrix products":
                return self._faster_products()
            case "memory traffic":
                return self._less_traffic()

    @property
    def _on_cpu(self) -> bool:
        return not self.found or self.found.on_cpu

    def _ran(self, *words: str) -> bool:
        return any(word in each.name for each in (self.found.kernels if self.found else []) for word in words)

    @property
    def _compiles(self) -> bool:
        return bool(self.settings.get("compile")) or self._ran("triton_", "Torch-Compiled")

    def _fewer_launches(self) -> str:
        if self.settings.get("compile") in ("reduce-overhead", "max-autotune") or (
            self._on_cpu and self._compiles
        ):
            return "a larger batch"
        return f"`compile: {'true' if self._on_cpu else 'reduce-overhead'}`, or a larger batch"

    def _fewer_waits(self) -> str:
        stalls = self.found and self.found.profiles[0].stalls
        assert self.found and stalls
        count = stalls.syncs / (self.found.profiles[0].steps or 1)
        return (
            "to read values back less often, and to copy from pinned memory with `non_blocking=True`: the "
            f"host's waits number {round(count, 1):,g} {self.found.unit}, the longest in "
            f"{stalls.sync_operator}"
        )

    def _less_communication(self) -> str:
        if self.settings.get("allreduce") == "every_micro_batch" and self.settings["accumulation"] > 1:
            return "`allreduce: after_accumulation`"
        if self.settings.get("allreduce_dtype") == "fp32" and self.settings.get("sharding", "none") == "none":
            return "`allreduce_dtype: bf16`, or more `accumulation`"
        if "schedule" in self.settings and "collective" in self.settings:
            return "another `schedule`"
        return "more work for each exchange, as by accumulation, or gradients in bf16"

    def _faster_products(self) -> str:
        peaks = self.roofs.peaks.gemm_tflops if self.roofs else {}
        kind = self.products[0].arithmetic if self.products else self.settings.get("precision")
        half = "fp16" if peaks and "bf16" not in peaks else "bf16"
        is_faster = (
            peaks.get(half, 0) > _WORTH_ANOTHER_TYPE * peaks[kind] if kind in peaks else not self._on_cpu
        )
        if kind in ("fp32", "tf32") and is_faster:
            return f"`precision: {half}`"
        if roofline.misaligned(self.products):
            return "to pad the sizes that miss the alignment"
        rated = [(each.roof_share, each.gemm.total_ns) for each in self.products if each.roof_share]
        if (
            rated
            and (share := sum(share * ns for share, ns in rated) / sum(ns for _, ns in rated))
            > _NEAR_THE_ROOF
        ):
            return f"a faster device: they are at {min(1, share):.0%} of its roof"
        if not self._on_cpu and self.settings.get("gemm_tuning") is False:
            return "`gemm_tuning: true`, or a larger batch"
        return "a larger batch"

    def _less_traffic(self) -> str:
        assert self.found
        times = self.found.by_category()
        is_fused = self.settings.get("fused_optimizer") or self._ran(
            "_fused_adam", "_fused_sgd", "FusedAdam", "FusedSgd"
        )
        can_fuse = not is_fused and self.settings.get("optimizer") != "lamb"
        if can_fuse and times.get("optimiser", 0) > times.get("element-wise", 0):
            return "`fused_optimizer: true`"
        if not self._compiles:
            return "`compile: true`, which fuses such kernels"
        return (
            "`precision: bf16`"
            if self.settings.get("precision") in ("fp32", "tf32") and not self._on_cpu
            else "a larger batch"
        )


def of_a_file(found: Breakdown) -> Advice:
    limits = roofline.roofs(None, "" if found.on_cpu else found.profiles[0].device)
    return Advice(bounds(found), found, roofline.products(found.profiles[0], limits), limits)


def of_a_point(row: Row) -> Advice:
    """Gives the advice for a point. It prefers torch's profiler, the only one that sees the host."""
    found, wait = breakdown(row, "torch" if "torch" in row.profiles else None), row.mean("data_wait_share")
    if row.point.source:
        return of_a_file(found) if found else Advice()
    if not row.can_be_judged:
        return Advice()
    settings = row.program.changeable_settings()
    if not found:  # a GPU may be at work while its host waits for data
        return Advice(
            large({"loader": wait or 0}) if row.report and row.report.device == "cpu" else [],
            settings=settings,
        )
    first = found.profiles[0]
    return Advice(
        bounds(found, row.step_ms, wait), found, products_of(row, first), _roofs(row, first), settings
    )


def products_of(row: Row, profile: Profile) -> list[Product]:
    return roofline.products(profile, _roofs(row, profile), row.precision == "tf32")


def _roofs(row: Row, profile: Profile) -> Roofs | None:
    return roofline.roofs(row.peaks, "" if profile.on_cpu else profile.device)
