"""Prints what `stepbench profile` has found."""

import math
from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from stepbench.analysis import whole_run
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.causes import Cause
from stepbench.analysis.row import Row
from stepbench.records import Values
from stepbench.records.diagnosis import Diagnosis
from stepbench.report.numbers import number, ratio, time_span
from stepbench.report.whole_run import NAMES, how_far
from stepbench.report.wording import shortened
from stepbench.worker.diagnosis.protocol import Line, Peak

_LEAST_SHARE, _MOST_ROWS = 0.005, 5
_NAMES: dict[str, str] = {
    **{str(kind): name for kind, name in NAMES.items()},
    "data": "waiting for data",
    "loader": "waiting for data",
    "forward": "forward pass",
    "backward": "backward pass",
    "optimiser": "optimiser",
    "communication": "communication",
    "collecting": "small garbage collections",
    "logging": "logging",
    "waiting": "waiting for a thread",
    "python": "other Python",
    "anomaly_detection": "anomaly detection",
    "threads": "too many threads",
}
_FIXES = {
    "garbage": "Try gc.freeze() once the data is loaded, or gc.disable() with a collection now and then.",
    "optimiser": "Pass fused=True to the optimiser.",
    "anomaly_detection": "Switch it off.",
    "evaluation": "Evaluate less often, or on fewer samples.",
    "saving": "Save less often, or write a copy of the state in a thread.",
    "compiling": "It compiles again during the run. Try dynamic=True, or pad to a few shapes.",
    "growth": "Look for hooks, lists or graphs that each step adds to.",
    "logging": "Log less often.",
}
_REAL_CURES = ("optimiser", "threads", "anomaly_detection")
"""Their trials ran the fix itself. Every other gain is a ceiling."""


def print_time(out: Console, row: Row, found: Diagnosis) -> None:
    forecast = whole_run.forecast(row)
    run = f", and the run about {time_span(forecast.seconds)}" if forecast else ""
    device = "the CPU" if row.device == "cpu" else row.device
    out.print(f"A step takes {number(found.whole_ms)} ms on {device}{run}. {how_far(row)}", soft_wrap=True)
    if row.device != "cpu":
        out.print("This is the host's time. A line that waits for the GPU is charged with the GPU's work.")
    if found.slow_rank is not None:
        out.print(f"The other ranks wait for rank {found.slow_rank}, whose time is shown.")
    periods = {str(chore.kind): chore.every for chore in row.survey.chores} if row.survey else {}
    parts = sorted((*found.phases, *found.chores), key=lambda part: -part.ms)
    rows = [
        (each.ms, _NAMES[each.kind], _place(each.line), _period(periods.get(each.kind))) for each in parts
    ]
    _print_shares(out, "", rows, found.whole_ms)
    lines = [(each.ms, _place(each.line), _NAMES[each.kind]) for each in found.lines]
    _print_shares(out, "Your lines:", lines[:_MOST_ROWS], found.whole_ms)
    layers = [(ms, name) for name, ms in found.layers_ms.items()]
    _print_shares(out, "Modules, in the forward pass:", layers[:_MOST_ROWS], found.whole_ms)


def print_causes(out: Console, causes: list[Cause], found: Diagnosis) -> None:
    if not causes:
        out.print("\nNo cause was found whose cure would clearly make it faster.")
    else:
        out.print("\nWhat a cure would gain:")
    for cause in causes:
        place = f" at {_place(cause.line)}" if cause.line else ""
        said = f"{cause.share:5.0%}  {_NAMES[cause.name]}{place}: {_gain(cause)} {_fix(cause, found)}"
        out.print(said.rstrip(), soft_wrap=True)


def print_memory(out: Console, peak: Peak) -> None:
    whole_mb, by_kind = sum(each.mb for each in peak.held), Counter[str]()
    for each in peak.held:
        by_kind[each.kind] += each.mb  # type: ignore[assignment]
    rows = []
    for kind, mb in by_kind.most_common():
        lines = [each for each in peak.held if each.kind == kind and each.line and each.mb >= 0.1 * whole_mb]
        places = ", ".join(f"{number(each.mb)} MiB from {_place(each.line)}" for each in lines)
        rows.append((mb, kind, places if kind in ("activations", "other") else ""))
    title = f"Its tensors peak at {number(whole_mb)} MiB, in the {_NAMES.get(peak.phase, peak.phase)}:"
    _print_shares(out, title, rows, whole_mb)


def print_kernels(out: Console, row: Row) -> None:
    if kernels := breakdown(row):
        rows = [(each.ms, shortened(each.name), each.category) for each in kernels.kernels[:_MOST_ROWS]]
        _print_shares(out, "Kernels, as shares of all kernels' time:", rows, kernels.total_ms)


def as_json(causes: list[Cause], found: Diagnosis, point: str) -> Values:
    findings = [
        {
            "point": point,
            "cause": cause.name,
            "file": cause.line and cause.line.file,
            "line": cause.line and cause.line.number,
            "share": cause.share,
            "gain": cause.gain and cause.gain.ratio,
            "gain_low": cause.gain and cause.gain.low,
            "gain_high": cause.gain and cause.gain.high,
            "fix": _fix(cause, found),
        }
        for cause in causes
    ]
    return {"format": 1, "points": [], "findings": findings}


def _print_shares(
    out: Console, title: str, rows: Iterable[tuple[float, *tuple[str, ...]]], whole: float
) -> None:
    """Each row has an amount, and then its texts."""
    grid = Table.grid(padding=(0, 2))
    for amount, *texts in rows:
        if amount >= _LEAST_SHARE * whole:
            grid.add_row(f"{amount / whole:5.0%}", *texts)
    for column in grid.columns:
        column.overflow = "fold"
    if grid.row_count:
        out.print(f"\n{title}" if title else "", soft_wrap=True)
        out.print(grid)


def _gain(cause: Cause) -> str:
    if not (cause.gain and cause.gain.low and cause.gain.high):
        return "its gain could not be measured."
    upwards = "or more" if math.isinf(cause.gain.high) else f"to {ratio(cause.gain.high)}"
    gain = f"{ratio(cause.gain.ratio)}x ({ratio(cause.gain.low)} {upwards})"
    said = f"{gain} with this fix" if cause.name in _REAL_CURES else f"{gain} if it were free"
    is_beyond_its_share = cause.gain.low * (1 - cause.share) > 1
    return f"{said}, since the rest of the step gets faster too." if is_beyond_its_share else f"{said}."


def _fix(cause: Cause, found: Diagnosis) -> str:
    if cause.name == "threads":
        return f"Call {cause.setting}."
    if cause.name == "loader":
        more = f"more than its {found.loader_workers}" if found.loader_workers else "some"
        return f"Give the loader {more} num_workers, or do that work once beforehand."
    if cause.name == "epochs" and found.loader_workers:
        return "Try persistent_workers=True."
    return _FIXES.get(cause.name, "")


def _place(line: Line | None) -> str:
    if not line:
        return ""
    return f"{line.file}:{line.number}" + ("" if line.function.startswith("<") else f" in {line.function}")


def _period(every: float | None) -> str:
    return f"every {every:,.0f} steps" if every and every >= 1.5 else ""
