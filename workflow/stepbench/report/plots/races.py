"""Draws a race: the loss against time, with a band over the seeds and the target's line."""

from collections.abc import Iterator

import numpy as np

from stepbench.analysis.findings import Findings
from stepbench.analysis.race import crossing
from stepbench.report.plots.figure import COLOURS, GREY, Canvas, Plot, logarithmic_if_wide, omitted

_MOST_POINTS, _PLACES = 8, 300
_ABOVE_THE_START = 3
"""A loss that diverges leaves the picture at this many times the highest first one."""


def plots(findings: Findings) -> Iterator[Plot]:
    target, rows = findings.experiment.target, [row for row in findings.rows if row.race]
    if not (target and rows):
        return
    shown = sorted(rows, key=lambda row: (row.baseline is not row, not row.recommended))[:_MOST_POINTS]
    sheet = Canvas(2.6, [*(row.label for row in shown), "the target"])
    axes, marks, highest_start = sheet.axes, [], 0.0
    for row, colour in zip(shown, COLOURS, strict=False):
        assert row.race
        curves = [crossing.smoothed(each, row.race.window) for each in row.curves.values() if each.values]
        if not curves:
            marks += axes.plot([], [], color=colour)
            continue
        highest_start = max(
            highest_start, *(each.first_loss or each.values[0] for each in row.curves.values() if each.values)
        )
        # It ends where half of the runs have. Each of the others is held at its last value.
        first_s = min(at[0] for at, _ in curves)
        seconds = np.linspace(first_s, np.median([at[-1] for at, _ in curves]), _PLACES)
        values = np.array([np.interp(seconds, *each, left=np.nan) for each in curves])
        axes.fill_between(
            seconds, np.nanmin(values, 0), np.nanmax(values, 0), color=colour, alpha=0.2, linewidth=0
        )
        marks += axes.plot(seconds, np.nanmedian(values, 0), color=colour)
    levels = {row.race.level for row in shown if row.race}
    lines = [axes.axhline(level, color=GREY, linestyle="--") for level in sorted(levels)]
    logarithmic_if_wide(axes)
    if not target.higher_is_better and 0 < _ABOVE_THE_START * highest_start < axes.get_ylim()[1]:
        axes.set_ylim(top=_ABOVE_THE_START * highest_start)
    axes.set(xlabel="seconds", ylabel=target.name, xlim=(0, None))
    sheet.legend([*marks, lines[0]])
    caption = f"The {target.name} against time. Each line is the median seed, and its band spans all seeds."
    yield Plot("race", caption + omitted(rows, shown), sheet.figure)
