"""Prints what `stepbench profile` has found."""

import math
from collections.abc import Iterable

from rich.console import Console
from rich.table import Table

from stepbench.analysis import whole_run
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.causes import Cause, host_ms
from stepbench.analysis.row import Row
from stepbench.readers.kernel_names import shortened
from stepbench.records.answer import Finding
from stepbench.records.diagnosis import Diagnosis
from stepbench.report import devices
from stepbench.report.numbers import number, ratio, time_span
from stepbench.report.whole_run import NAMES, how_far, how_often
from stepbench.worker.diagnosis.protocol import Line, Peak, Sync

_MOST_ROWS = 5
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
    "synchronisation": "synchronising with the GPU",
    "graph_breaks": "graph breaks",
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
    "python": "Do that work less often, or once beforehand.",
    "synchronisation": "Keep values on the GPU until they are logged, and copy to it with non_blocking=True.",
    "graph_breaks": "Move that line out of the compiled code, or write it with tensor operators.",
}
_REAL_CURES = ("optimiser", "threads", "anomaly_detection")
"""Their trials ran the fix itself. Every other gain is a ceiling."""


def print_phases(out: Console, row: Row, found: Diagnosis) -> None:
    if cause := devices.idle_gpu(row):
        out.print(f"It ran on the CPU, and not on {cause}.", soft_wrap=True)
    forecast = whole_run.forecast(row)
    run = ""
    if forecast and row.survey:
        whole, startup = map(time_span, (forecast.seconds, row.survey.startup_s))
        run = f" The run takes about {whole}, with {startup} of start-up."
    device = "the CPU" if row.device == "cpu" else row.device
    chores = ", with its share of recurring work" if found.chores else ""
    step = f"A step takes {number(found.whole_ms)} ms on {device}{chores}."
    out.print(f"{step}{run} {how_far(row)}", soft_wrap=True)
    if row.device != "cpu":
        out.print("This is the host's time. A line that waits for the GPU is charged with the GPU's work.")
    if found.slow_rank is not None:
        out.print(f"The other ranks wait for rank {found.slow_rank}, whose time is shown.")
    periods = row.survey.periods() if row.survey else {}
    parts = sorted((*found.phases, *found.chores), key=lambda part: -part.ms)
    rows = [
        (each.ms, _NAMES[each.kind], _place(each.line), how_often(periods.get(each.kind))) for each in parts
    ]
    _print_shares(out, "", rows, found.whole_ms)


def print_lines(out: Console, found: Diagnosis) -> None:
    lines = [(each.ms, _place(each.line), _NAMES[each.kind]) for each in found.lines]
    _print_shares(out, "Your lines:", lines[:_MOST_ROWS], found.whole_ms)
    layers = [(ms, name) for name, ms in found.layers_ms.items()]
    _print_shares(out, "Modules, in the forward pass:", layers[:_MOST_ROWS], found.whole_ms)
    if found.graph_breaks:
        share = found.between_graphs_ms / found.whole_ms
        title = f"torch.compile leaves {share:.0%} of the time to Python, since its graphs break at:"
        breaks = [(each.ms, _place(each.line), each.reason) for each in found.graph_breaks]
        _print_shares(out, title, breaks[:_MOST_ROWS], found.whole_ms, least_share=0)


def print_syncs(out: Console, syncs: list[Sync], found: Diagnosis) -> None:
    rows = [(host_ms(found, each), _place(each.line) or "in a library", _waits(each)) for each in syncs]
    title = "These lines wait for the GPU, and take these shares of the step:"
    _print_shares(out, title, sorted(rows, reverse=True), found.whole_ms, least_share=0)


def print_causes(out: Console, causes: list[Cause], found: Diagnosis, row: Row) -> None:
    if not causes:
        out.print("\nNo fix was found that would clearly make it faster.")
    else:
        out.print("\nWhat a fix would gain, once it has started up:")
    for cause in causes:
        place = f" at {_place(cause.line)}" if cause.line else ""
        said = f"{cause.share:5.0%}  {_NAMES[cause.name]}{place}: {_gain(cause)}{_saved(cause, row)}"
        said += f" {_fix(cause, found, row)}"
        out.print(said.rstrip(), soft_wrap=True)


def print_memory(out: Console, peak: Peak, row: Row) -> None:
    rows = [
        (mb, kind, ", ".join(f"{number(each.mb)} MiB from {each.line}" for each in peak.largest_lines(kind)))
        for kind, mb in peak.mb_by_kind().items()
    ]
    when = f", in the {_NAMES[peak.phase]}" if peak.phase in ("forward", "backward", "optimiser") else ""
    _print_shares(out, f"Its tensors peak at {number(peak.mb)} MiB{when}:", rows, peak.mb)
    if peak.largest_batch:
        is_counted = not (row.samples and row.samples.doubt)
        out.print(largest_batch(peak, is_counted), soft_wrap=True)


def largest_batch(peak: Peak, is_counted: bool) -> str:
    """Gives only a factor unless the batch `is_counted` for sure. Its first axis may be the sequence."""
    fits = f"would fit into {peak.room_mb:,.0f} MiB"
    if not is_counted:
        return (
            f"By estimate, a batch about {_rounded(peak.largest_batch / peak.batch)} times as large {fits}."
        )
    largest = _rounded(peak.largest_batch)
    return f"By estimate, a batch of about {largest} {fits}, in place of its {peak.batch:,}."


def print_next_step(out: Console, causes: list[Cause]) -> None:
    tune = "`stepbench tune` tries bf16, compiling and other switches, which were not tried here."
    confirm = "Make the first fix, and confirm it with `stepbench ab`. " if causes else ""
    out.print(f"\nNext: {confirm}{tune}", soft_wrap=True)


def print_kernels(out: Console, row: Row) -> None:
    if kernels := breakdown(row):
        rows = [(each.ms, shortened(each.name), each.category) for each in kernels.kernels[:_MOST_ROWS]]
        _print_shares(out, "Kernels, as shares of all kernels' time:", rows, kernels.total_ms)


def as_findings(causes: list[Cause], found: Diagnosis, row: Row) -> list[Finding]:
    return [
        Finding(
            point=row.label,
            cause=cause.name,
            file=cause.line.file if cause.line else None,
            line=cause.line.number if cause.line else None,
            share=cause.share,
            gain=cause.gain.ratio if cause.gain else None,
            gain_low=cause.gain.low if cause.gain else None,
            gain_high=cause.gain.high if cause.gain else None,
            fix=_fix(cause, found, row),
        )
        for cause in causes
    ]


def _print_shares(
    out: Console,
    title: str,
    rows: Iterable[tuple[float, *tuple[str, ...]]],
    whole: float,
    least_share: float = 0.005,
) -> None:
    """Each row has an amount, and then its texts."""
    grid = Table.grid(padding=(0, 2))
    for amount, *texts in rows:
        if amount >= least_share * whole:
            grid.add_row(f"{amount / whole:5.0%}", *texts)
    for column in grid.columns:
        column.overflow = "fold"
    if grid.row_count:
        out.print(f"\n{title}" if title else "", soft_wrap=True)
        out.print(grid)


def _waits(sync: Sync) -> str:
    count = round(sync.per_step, 2)
    return "1 wait in a step" if count == 1 else f"{count:g} waits in a step"


def _rounded(value: float) -> str:
    """Keeps two digits, as in 0.85, 7.4 and 11,000."""
    return f"{float(f'{value:.2g}'):,.10g}"


def _gain(cause: Cause) -> str:
    if not (cause.gain and cause.gain.low and cause.gain.high):
        return "its gain could not be measured."
    upwards = "or more" if math.isinf(cause.gain.high) else f"to {ratio(cause.gain.high)}"
    gain = f"{ratio(cause.gain.ratio)}x ({ratio(cause.gain.low)} {upwards})"
    said = f"{gain} with this fix" if cause.name in _REAL_CURES else f"{gain} if it were free"
    is_beyond_its_share = cause.gain.low * (1 - cause.share) > 1
    return f"{said}, since the rest of the step gets faster too." if is_beyond_its_share else f"{said}."


def _saved(cause: Cause, row: Row) -> str:
    if not (cause.gain and row.survey and (forecast := whole_run.forecast(row))):
        return ""
    saved_s = (forecast.seconds - row.survey.startup_s) * (1 - 1 / cause.gain.ratio)
    return f" That is {time_span(saved_s)} of the run."


def _fix(cause: Cause, found: Diagnosis, row: Row) -> str:
    if cause.name == "threads":
        return f"Call {cause.setting}."
    if cause.name == "loader" and row.device == "cpu":
        return "Do that work once beforehand. More num_workers help only if it waits, or if cores are spare."
    if cause.name == "loader":
        more = f"more than its {found.loader_workers}" if found.loader_workers else "some"
        return f"Give the loader {more} num_workers, or do that work once beforehand."
    if cause.name == "epochs" and found.loader_workers:
        return "Try persistent_workers=True."
    return _FIXES.get(cause.name, "")


def _place(line: Line | None) -> str:
    return str(line) if line else ""
