"""Predicts whether a rehearsed point would run on its device."""

from dataclasses import dataclass

from stepbench.backends.base import Sheet
from stepbench.hardware.peaks import sheet_as_typed, sheet_of
from stepbench.records import Machine, Point
from stepbench.records.rehearsal import Rehearsal

FOR_TENSORS = 0.9
"""Tensors get this share of a GPU's memory. The driver, libraries and allocator's slack take the rest."""


@dataclass(frozen=True)
class Room:
    """Holds the device that a point would run on, and the memory that it may use there."""

    on_gpu: bool
    sheet: Sheet | None = None
    limit_mb: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class Forecast:
    experiment: str
    label: str
    point: Point
    room: Room
    rehearsal: Rehearsal
    remarks: list[str]

    @property
    def status(self) -> str:
        if self._lacking:
            return "unsupported"
        peak_mb, limit_mb = self.rehearsal.peak_mb, self.room.limit_mb
        return "oom" if peak_mb and limit_mb and peak_mb > limit_mb else self.rehearsal.status

    @property
    def fails(self) -> bool:
        return self.status not in ("ok", "unknown")

    @property
    def notes(self) -> list[str]:
        reads = (
            f"its step waits for the device at {', '.join(self.rehearsal.reads)}"
            if self.rehearsal.reads
            else ""
        )
        return list(
            filter(None, [self._lacking or self.rehearsal.reason, reads, self.room.remark, *self.remarks])
        )

    @property
    def _lacking(self) -> str:
        sheet, precision = self.room.sheet, self.point.ours("precision")
        if not (sheet and precision) or precision in sheet.tflops:
            return ""
        return f"precision: the {sheet.name} has no {precision} arithmetic"


def room_for(point: Point, here: Machine, named: Sheet | None) -> Room:
    """Gives a point's memory limit on the named device, or else on its Slurm `gpu_type` or this machine."""
    on_gpu = bool(named) or point.uses_gpus(here)
    sheet, remark = named, ""
    if on_gpu and not named and point.allocation and (kind := point.allocation.gpu_type):
        sheet = sheet_as_typed(kind)
        taken = f"is taken for the {sheet.name} of {sheet.memory_gb:g} GB" if sheet else "is no known device"
        remark = f"gpu_type '{kind}' {taken}; `--device` names another"
    elif on_gpu and not named and not point.is_remote:
        sheet = sheet_of("".join(here.gpus[:1]))
    limits = [point.ours("memory_limit"), sheet and FOR_TENSORS * 1024 * sheet.memory_gb]
    return Room(on_gpu, sheet, min(filter(None, limits), default=None), remark)
