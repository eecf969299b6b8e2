"""Lays out the picture of where a point's first steps part from those that it is compared with."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from stepbench.records import Parity
from stepbench.report.pages.bars import percent_of

_MOST = 5
_ERROR_TICKS = {-8: "none", -6: "1e-6", -4: "1e-4", -2: "1%", 0: "100%"}
"""Labels the ticks by their power of ten. The lowest lies below fp32's rounding."""


class Line(NamedTuple):
    style: str
    points: list[tuple[float, float]]
    ring: tuple[float, float] | None = None


class Panel(NamedTuple):
    title: str
    ticks: list[tuple[float, str]]
    lines: list[Line]


class Curves(NamedTuple):
    panels: list[Panel]
    steps: list[tuple[float, int]]
    legend: list[tuple[str, str]]
    """Styles and their labels."""
    left_out: int


def parting(checks: Iterable[tuple[str, str, Parity]]) -> Curves | None:
    """Lays out the curves, failures first. Each check is a label, its reference's label, and the outcome."""
    every = [(label, other, found, found.curves) for label, other, found in checks if found.curves]
    if not (shown := sorted(every, key=lambda each: each[2].state != "fail")[:_MOST]):
        return None
    references = {other: curves.reference_losses for _, other, _, curves in shown}
    count = max(len(curves.losses) for *_, curves in shown)
    known = [
        value
        for *_, each in shown
        for value in (*each.losses, *each.reference_losses)
        if math.isfinite(value)
    ]
    losses, powers = (min(known), max(known)), (min(_ERROR_TICKS), max(_ERROR_TICKS) + 0.5)

    def line(style: str, values: list[float], span: tuple[float, float], step: int | None = None) -> Line:
        points = {
            number: (percent_of(number, 1, count), 100 - percent_of(value, *span))
            for number, value in enumerate(values, 1)
            if math.isfinite(value)
        }
        return Line(style, list(points.values()), points.get(step or 0))

    def ticks(texts: dict[float, str] | dict[int, str], span: tuple[float, float]) -> list[tuple[float, str]]:
        return [(100 - percent_of(value, *span), text) for value, text in texts.items()]

    top = Panel(
        "Loss",
        ticks({value: f"{value:.4g}" for value in losses}, losses),
        [line("reference", each, losses) for each in references.values()],
    )
    bottom = Panel("How far the gradients differ", ticks(_ERROR_TICKS, powers), [])
    legend = [("reference", other) for other in references]
    for number, (label, _, found, curves) in enumerate(shown):
        errors = [math.log10(max(each, 10.0 ** powers[0])) for each in curves.gradient_errors]
        top.lines.append(line(style := f"line-{number}", curves.losses, losses, found.step))
        bottom.lines.append(line(style, errors, powers, found.step))
        legend.append((style, f"{label}: {f'parts at step {found.step}' if found.step else found.state}"))
    steps = [(percent_of(step, 1, count), step) for step in range(1, count + 1, math.ceil(count / 8))]
    return Curves([top, bottom], steps, legend, len(every) - len(shown))
