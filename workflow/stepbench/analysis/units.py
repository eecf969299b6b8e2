"""Chooses the unit of work in which speeds are counted: samples, tokens or steps."""

from collections.abc import Iterable

from stepbench.analysis.row import Row


def of(row: Row) -> str:
    """Gives a point's own unit. That is real tokens where a script's padding is known."""
    if not row.samples:
        return "samples"
    if (asked := row.point.ours("unit") or "auto") != "auto":
        return asked
    knows_its_padding = all("padded_tokens" in each.rates for each in row.figures)
    return "tokens" if knows_its_padding and not row.samples.is_given else "samples"


def shared(row: Row, other: Row) -> str:
    """Gives a unit that means the same for both points."""
    unit = of(row)
    return unit if unit == of(other) and row.rate(unit) and other.rate(unit) else "samples"


def of_all(rows: Iterable[Row]) -> str:
    """Gives a unit that means the same for all of the points that have figures."""
    measured = [row for row in rows if row.figures]
    found = {shared(row, measured[0]) for row in measured}
    return found.pop() if len(found) == 1 else "samples"
