"""Draws the plots of profiles."""

from collections.abc import Iterator

from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from stepbench.analysis.advice import roofline
from stepbench.analysis.advice.cures import of_a_point
from stepbench.analysis.breakdown import breakdown
from stepbench.analysis.row import Row
from stepbench.readers.categories import OTHER
from stepbench.report.plots.figure import COLOURS, GREY, MAX_BARS, Canvas, Plot, omitted


def categories(rows: list[Row]) -> Iterator[Plot]:
    every = [(row, found) for row in rows if (found := breakdown(row))]
    if not every:
        return
    unit = "per step" if any(found.is_per_step for _, found in every) else every[0][1].unit
    profiled = [(row, found.by_category()) for row, found in every if found.unit == unit]
    shown = profiled[:MAX_BARS]
    names = rows[0].categories.names
    colours = {
        name: GREY if name == OTHER else COLOURS[index % len(COLOURS)]
        for index, name in enumerate(names)
        if any(times.get(name) for _, times in shown)
    }
    sheet = Canvas.of_bars([row.label for row, _ in shown], list(colours), columns=2)
    figure, left, marks = sheet.figure, [0.0] * len(shown), []
    for name, colour in colours.items():
        times = [by_category.get(name, 0) for _, by_category in shown]
        marks.append(
            sheet.axes.barh(
                range(len(shown)), times, sheet.bar, left, color=colour, edgecolor="white", linewidth=0.5
            )[0]
        )
        left = [edge + time for edge, time in zip(left, times, strict=True)]
    sheet.axes.set_xlabel(f"kernel ms {unit}, for one rank")
    sheet.legend(marks)
    caption = (
        "Kernel time by category, under the profiler. Kernels that overlap add up to more than the step."
    )
    yield Plot("categories", caption + omitted(profiled, shown), figure)


def products(rows: list[Row]) -> Iterator[Plot]:
    """Draws the roofline plot of the recommended point, or else of the first point that has one."""
    advised = (
        (row, of_a_point(row)) for row in sorted(rows, key=lambda row: not row.recommended) if row.profiles
    )
    for row, advice in advised:
        if not (
            advice.roofs and (shown := [each for each in advice.products if each.roof_share][: roofline.TOP])
        ):
            continue
        sheet = Canvas(2.2, [f"{each.gemm.m} x {each.gemm.n} x {each.gemm.k}" for each in shown], columns=2)
        figure, axes = sheet.figure, sheet.axes
        peaks = advice.roofs.peaks
        ridges = {
            each.arithmetic: 1000 * peaks.gemm_tflops[each.arithmetic] / peaks.memory_gb_per_s
            for each in shown
        }
        places = [*ridges.values(), *(each.flops_per_byte for each in shown)]
        for kind, ridge in ridges.items():
            peak, edges = peaks.gemm_tflops[kind], (min(places) / 2, ridge, 2 * max(places))
            axes.plot(edges, [peak * edges[0] / ridge, peak, peak], color=GREY)
            axes.annotate(kind, (edges[-1], peak), (0, 3), textcoords="offset points", ha="right")
        dots = [
            axes.plot(
                each.flops_per_byte, each.gemm.tflops or 0, "X" if each.misaligned else "o", color=colour
            )[0]
            for each, colour in zip(shown, COLOURS, strict=False)
        ]
        axes.set(xscale="log", yscale="log", xlabel="FLOPs per byte", ylabel="TFLOP/s")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3) if axis is axes.xaxis else (1, 2, 5)))
            axis.set_minor_locator(NullLocator())
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        sheet.legend(dots)
        crosses = (
            " A cross misses the tensor cores' alignment." if any(each.misaligned for each in shown) else ""
        )
        caption = (
            f"Matrix products of '{row.label}' as M x N x K, under the roofs of {advice.roofs.source}."
            + crosses
        )
        yield Plot("roofline", caption, figure)
        return
