"""Finds why a point that ran well gets no verdict. It rests on stored runs alone."""

from collections.abc import Iterator

from stepbench.analysis import readings, scripts, shortcuts
from stepbench.analysis.row import Objection, Row, groups

SKIPPED_LIMIT = 0.05
_AMONG_POINTS = (
    scripts.of_unlike_samples,
    scripts.of_unseen_actions,
    shortcuts.of_an_early_stop,
    shortcuts.of_left_over_work,
    *readings.AMONG_POINTS,
)


def find(rows: list[Row]) -> dict[Row, Objection]:
    found: dict[Row, Objection] = {}
    for group in groups(rows):
        ran = [row for row in group if row.status == "ok"]
        found |= {row: objection for row in ran if (objection := next(_to_itself(row), None))}
        for check in _AMONG_POINTS:
            for row, objection in list(check([row for row in ran if row not in found])):
                found.setdefault(row, objection)
    return found


def _to_itself(row: Row) -> Iterator[Objection]:
    if any(figures.skipped_share > SKIPPED_LIMIT for figures in row.figures):
        yield Objection(f"over {SKIPPED_LIMIT:.0%} of its updates were skipped, which looks fast")
    if row.point.readout:
        yield from readings.objections(row)
