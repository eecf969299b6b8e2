"""Draws an experiment's plots."""

import math
from collections.abc import Callable, Iterator, Sequence

from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter

from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.row import Row
from stepbench.analysis.scaling import scaling_series
from stepbench.analysis.search.state import SearchState
from stepbench.analysis.search.state import gain as gain_of
from stepbench.records import Steps
from stepbench.report.numbers import number
from stepbench.report.plots import profiles, races
from stepbench.report.plots.figure import COLOURS, GREY, MAX_BARS, Canvas, Plot, omitted

MAX_CURVES = 12
_VERDICT_COLOURS = {"faster": COLOURS[0], "slower": COLOURS[5], "baseline": "#666666"}
_DASHES = ("-", "--", "-.", ":")


def plots(comparison: Findings, in_detail: bool) -> Iterator[Plot]:
    rows = [row for row in comparison.main_rows if row.samples_per_s]
    yield from races.plots(comparison)
    yield from _trade_offs(comparison.searches)
    yield from _scaling(rows)
    yield from _overlap(rows)
    yield from _throughput(rows)
    if not in_detail:
        return
    yield from _gains(comparison.gains)
    yield from _curves(rows, "step-time", "milliseconds per step", lambda steps: steps.step_ms, warmup=False)
    yield from _curves(rows, "rate", "samples per second", lambda steps: steps.samples_per_s, warmup=False)
    yield from _curves(rows, "loss", "loss", lambda steps: steps.loss, warmup=True)
    yield from profiles.categories(comparison.rows)
    yield from profiles.products(comparison.rows)


def _throughput(rows: list[Row]) -> Iterator[Plot]:
    if not rows:
        return
    shown = rows[:MAX_BARS]
    axes = (sheet := Canvas.of_bars([row.label for row in shown])).axes
    colours = [
        "#bbbbbb" if row.is_wrong else _VERDICT_COLOURS.get(row.verdict or "", "#bbbbbb") for row in shown
    ]
    axes.barh(range(len(shown)), [row.samples_per_s or 0 for row in shown], sheet.bar, color=colours)
    for place, row in enumerate(shown):
        verdict = f"parity: {row.parity.state}" if row.parity and row.is_wrong else row.verdict or row.status
        text = f"{number(row.samples_per_s)}, {verdict}"
        axes.annotate(text, (max(row.rates), place), (6, 0), textcoords="offset points", va="center")
    runs = [(rate, place) for place, row in enumerate(shown) for rate in row.rates]
    axes.plot(*zip(*runs, strict=True), "o", markersize=3.5, color="black", markerfacecolor="white")
    axes.set(xlim=(0, 1.65 * max(rate for rate, _ in runs)), xlabel="samples per second")
    yield Plot("throughput", f"Throughput; each dot is one run.{omitted(rows, shown)}", sheet.figure)


def _gains(gains: list[Gain]) -> Iterator[Plot]:
    if len(measured := [(gain, gain.speedup) for gain in gains if gain.speedup and gain.speedup.figure]) < 2:
        return
    shown = measured[:MAX_BARS]
    sheet = Canvas.of_bars(
        [f"{gain.pair.change}{', added last' if gain.pair.kind == 'left_out' else ''}" for gain, _ in shown]
    )
    figure, axes = sheet.figure, sheet.axes
    axes.axvline(1, color=GREY, alpha=0.5)
    for place, (_, speedup) in enumerate(shown):
        colour = _VERDICT_COLOURS.get(speedup.verdict, "#666666")
        axes.plot([speedup.low or speedup.ratio, speedup.high or speedup.ratio], [place, place], color=colour)
        axes.plot(speedup.ratio, place, "o", color=colour)
    if axes.dataLim.xmax > 10 * axes.dataLim.xmin:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("speed-up from this change alone")
    yield Plot(
        "ladder", f"What each change is worth, with its 95% interval.{omitted(measured, shown)}", figure
    )


def _trade_offs(searches: list[SearchState]) -> Iterator[Plot]:
    for place, state in enumerate(searches[:MAX_CURVES], 1):
        rows = [
            row for row in state.rows.values() if row.compared_memory_mb and row.baseline and not row.flaw
        ]
        if len(rows) < 2:
            continue
        named = [row for row in rows if row in (state.winner, state.baseline, *state.leaner)][:MAX_CURVES]
        axes = (
            sheet := Canvas(2.4, [row.label + (" (winner)" if row is state.winner else "") for row in named])
        ).axes
        axes.plot(
            [row.compared_memory_mb or 0 for row in rows], list(map(gain_of, rows)), "o", color="#bbbbbb"
        )
        sheet.legend(
            [
                axes.plot(row.compared_memory_mb or 0, gain_of(row), "D", color=colour)[0]
                for row, colour in zip(named, COLOURS, strict=False)
            ]
        )
        axes.axhline(1, color=GREY, linewidth=0.8)
        axes.set(
            xlabel=f"peak {'of tensors' if state.baseline.tensor_memory_mb else 'memory'}, MiB",
            ylabel="speed-up",
        )
        axes.locator_params(nbins=5)
        caption = "Speed against memory. Each dot is a set-up that was tried, and the upper left is best."
        yield Plot(f"memory-{place}", caption, sheet.figure)


def _scaling(rows: list[Row]) -> Iterator[Plot]:
    if not (every_series := scaling_series(rows)):
        return
    shown = every_series[:MAX_CURVES]
    sheet = Canvas(3, [series.label for series in shown if len(shown) > 1], panels=2)
    rates, shares = sheet.panels
    lines = []
    for series, colour in zip(shown, COLOURS, strict=False):
        ranks = [row.ranks for row in series.rows]
        lines += rates.plot(ranks, [row.samples_per_s or 0 for row in series.rows], "o-", color=colour)
        rates.plot(ranks, [series.ideal(row) for row in series.rows], ":", color=colour)
        shares.plot(ranks, [100 * series.efficiency(row) for row in series.rows], "o-", color=colour)
    shares.axhline(100, linestyle=":", color=GREY)
    rates.set(ylabel="samples/s", xticks=[])
    shares.set(
        ylabel="efficiency, %",
        xlabel="ranks",
        xticks=sorted({row.ranks for row in rows}),
        xlim=rates.get_xlim(),
    )
    for axes in sheet.panels:
        axes.set_ylim(0, 1.08 * axes.dataLim.ymax)
        axes.grid(axis="y")
    if len(shown) > 1:
        sheet.legend(lines)
    caption = "Scaling. Dotted lines are the ideal, from the point with the fewest ranks."
    if any(row.point.settings.get("device") == "cpu" for row in rows):
        caption += " CPU ranks share the same cores, so they cannot approach it."
    yield Plot("scaling", caption + omitted(every_series, shown), sheet.figure)


def _overlap(rows: list[Row]) -> Iterator[Plot]:
    if not (measured := [row for row in rows if "overlapped_ms" in row.metrics]):
        return
    shown = measured[:MAX_BARS]
    parts = {
        "gemm": "GEMM alone",
        "comm": "communication alone",
        "serial": "in series",
        "overlapped": "as scheduled",
    }
    sheet = Canvas.of_bars([row.label for row in shown], list(parts.values()), columns=2, thickness=0.5)
    marks = []
    for index, part in enumerate(parts):
        places = [place + sheet.bar * (index - 1.5) / 4 for place in range(len(shown))]
        times = [row.metrics[f"{part}_ms"] for row in shown]
        marks.append(sheet.axes.barh(places, times, sheet.bar / 4.2, color=COLOURS[index])[0])
    sheet.axes.set_xlabel("milliseconds on the slowest rank")
    sheet.legend(marks)
    yield Plot(
        "overlap", "The parts of a step, each timed in the same run." + omitted(measured, shown), sheet.figure
    )


def _curves(
    rows: list[Row], name: str, unit: str, series: Callable[[Steps], Sequence[float | None]], warmup: bool
) -> Iterator[Plot]:
    curves = [(row, steps) for row in rows if (steps := row.first_steps) and series(steps)]
    if not curves:
        return
    shown = curves[:MAX_CURVES]
    sheet = Canvas(1.8, [row.label for row, _ in shown])
    figure, axes = sheet.figure, sheet.axes
    lines = []
    for index, (_, steps) in enumerate(shown):
        start = 0 if warmup else steps.warmup
        values = [math.nan if value is None else value for value in series(steps)[start:]]
        for place, is_aside in enumerate([] if warmup else steps.set_aside[start:]):
            values[place] = math.nan if is_aside else values[place]
        marker = "." if len(values) < 30 else ""
        positions = range(start + 1, start + 1 + len(values))
        lines += axes.plot(
            positions, values, linestyle=_DASHES[index % 4], marker=marker, color=COLOURS[index]
        )
    low, high = axes.dataLim.intervaly
    if not warmup and high > 20 * low > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
    elif not warmup:
        axes.set_ylim(0, 1.1 * high)
    axes.set(xlabel="step", ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="y")
    sheet.legend(lines)
    span = "warm-up included" if warmup else "timed steps only"
    yield Plot(
        name,
        f"{unit.capitalize()} in each point's first run, rank 0, {span}.{omitted(curves, shown)}",
        figure,
    )
