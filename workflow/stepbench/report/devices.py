"""Says which devices the runs really used."""

from collections.abc import Iterable

from stepbench.analysis.row import Row
from stepbench.report.phrases import labels_by_text


def used(rows: Iterable[Row]) -> list[str]:
    """Names the devices. A command or an imported run does not show its own, and gets no sentence."""
    rows = [row for row in rows if row.device and not row.point.source]
    by_device = labels_by_text({row: _name(row) for row in rows})
    if len(by_device) == 1:
        return [f"The runs used {device}." for device in by_device]
    return [f"{labels} ran on {device}." for device, labels in by_device.items()]


def idle_gpus(rows: Iterable[Row]) -> list[str]:
    """Names the points that ran on the CPU of a machine that has a GPU, with the cause."""
    causes = {row: cause for row in rows if (cause := idle_gpu(row))}
    return [
        f"{labels} ran on the CPU, and not on {cause}." for cause, labels in labels_by_text(causes).items()
    ]


def idle_gpu(row: Row) -> str:
    """Names the GPU that a run on the CPU has left idle, and the cause. It is empty where there is none."""
    gpus = row.results[0].hardware.gpus if row.device == "cpu" else []
    return f"this machine's {gpus[0]}: {_cause(row)}" if gpus else ""


def _name(row: Row) -> str:
    return f"the CPU, {row.results[0].hardware.cpu}" if row.device == "cpu" else f"the {row.device}"


def _cause(row: Row) -> str:
    if not row.program.starts_own_ranks:
        return "the setting `device` is `cpu`"
    return (row.report and row.report.why_no_gpu) or "the script keeps its weights on the CPU"
