"""Draws the losses of two logs, against the step and against the time."""

import base64
import io

from stepbench.analysis.log_diff import LogDiff
from stepbench.readers.logs.general.entries import SECONDS_IN
from stepbench.report.numbers import time_span
from stepbench.report.plots.figure import COLOURS, Canvas, logarithmic_if_wide, style, whole_box


def images(found: LogDiff) -> list[tuple[str, str]]:
    """Gives each picture's caption, and the picture as an address."""
    if not found.curves:
        return []
    with style():
        drawn, name = [], found.step_name
        if found.old.step_name == found.new.step_name:
            drawn.append((f"The loss against the {name}.", _draw(found, "step", 1, name)))
        if all(curve[-1].seconds for curve in found.curves):
            longest_s = max(curve[-1].seconds or 0 for curve in found.curves)
            unit = time_span(longest_s).split()[-1]
            drawn.append(
                (
                    "The loss against the time since the first logged step.",
                    _draw(found, "seconds", SECONDS_IN[unit], unit),
                )
            )
    return [(f"{caption} The strong lines are smoothed.", address) for caption, address in drawn]


def _draw(found: LogDiff, axis: str, size: float, label: str) -> str:
    sheet, marks = Canvas(2.6, ["old", "new"], columns=2), []
    for run, curve, colour in zip(found.runs, found.curves, COLOURS, strict=False):
        places = [getattr(each, axis) / size for each in curve]
        sheet.axes.plot(places, [each.loss for each in run.losses], color=colour, alpha=0.25, linewidth=0.8)
        marks += sheet.axes.plot(places, [each.loss for each in curve], color=colour)
    logarithmic_if_wide(sheet.axes)
    sheet.axes.set(xlabel=label, ylabel="loss")
    sheet.axes.locator_params(axis="x", nbins=5)
    sheet.legend(marks)
    sheet.figure.savefig(
        image := io.BytesIO(), format="svg", bbox_inches=whole_box(sheet.figure), metadata={"Date": None}
    )
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
