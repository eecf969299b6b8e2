"""Lays out pictures of one bar to a row, in percent, so that their text stays text at any width."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from stepbench.analysis.statistics import Speedup
from stepbench.report.numbers import ratio, signed
from stepbench.report.phrases import interval

MOST_BARS = 24
_MARGIN = 0.04
_FINE_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
_MOST_TICKS = 5


class Bar(NamedTuple):
    label: str
    text: str
    tone: str
    start: float
    end: float
    dot: float | None = None


class Bars(NamedTuple):
    rows: list[Bar]
    origin: float
    """The position on the axis that stands for no change."""
    ticks: list[tuple[float, str]]
    left_out: int = 0


def intervals(given: Iterable[tuple[str, Speedup, str]]) -> Bars | None:
    """Lays out speed-ups on a log axis. Each comes with its label and what makes it worthless, if any."""
    if not (every := list(given)):
        return None
    shown = every[:MOST_BARS]
    ratios = [1, *(each.ratio for _, each, _ in shown)]
    ends = [end for _, each, _ in shown for end in (each.low, each.high) if end]
    # One interval from few rounds would squeeze all the others.
    low = max(min(0.98, *ratios, *ends), min(ratios) / 1.5)
    high = min(max(1.02, *ratios, *ends), max(ratios) * 1.5)

    def place(value: float) -> float:
        return percent_of(math.log(value), math.log(low), math.log(high)) if value else 0

    rows = [
        Bar(
            label,
            f"{_in_words(each)}, {flaw or each.verdict}",
            "fail" if flaw else each.verdict,
            place(each.ratio if each.low is None else each.low),
            place(each.ratio if each.high is None else each.high),
            place(each.figure) if each.figure else None,
        )
        for label, each, flaw in shown
    ]
    return Bars(
        rows, place(1), [(place(tick), f"{tick:g}x") for tick in ticks(low, high)], len(every) - len(shown)
    )


def _in_words(speedup: Speedup) -> str:
    if not speedup.figure:
        return interval(speedup)
    return f"{ratio(speedup.figure)}x" + (f" ({interval(speedup)})" if speedup.high else "")


def ticks(low: float, high: float) -> list[float]:
    """Gives round ratios between the two, with 1 among them."""
    if high < 3 * low:
        step = next((each for each in _FINE_STEPS if (high - low) / each < _MOST_TICKS), 1)
        counts = range(math.ceil((low - 1) / step), math.floor((high - 1) / step) + 1)
        return [round(1 + count * step, 2) for count in counts]
    base = 2.0 if high / low < 2**_MOST_TICKS else 10.0 ** math.ceil(math.log10(high / low) / _MOST_TICKS)
    return [
        base**power for power in range(math.ceil(math.log(low, base)), math.floor(math.log(high, base)) + 1)
    ]


def waterfall(changes_ms: Iterable[tuple[str, float]], whole: str) -> Bars:
    """Lays out a waterfall chart: each bar starts where the one above ends, and the last is their sum."""
    spans, reached = [], 0.0
    for name, change in changes_ms:
        if round(change, 6):
            spans.append((name, reached, reached := reached + change))
    spans.append((whole, 0, reached))
    edges = [0, *(end for *_, end in spans)]

    def place(value: float) -> float:
        return percent_of(value, min(edges), max(edges))

    rows = [
        Bar(
            name,
            f"{signed(end - start)} ms",
            "slower" if end > start else "faster",
            *sorted(map(place, (start, end))),
        )
        for name, start, end in spans
    ]
    return Bars([*rows[:-1], rows[-1]._replace(tone="total")], place(0), [(place(0), "0")])


def percent_of(value: float, low: float, high: float) -> float:
    share = (value - low) / (high - low) if high > low else 0.5
    return round(100 * min(1, max(0, _MARGIN + (1 - 2 * _MARGIN) * share)), 1)
