"""Why a point that ran well gets no verdict. It rests on stored runs alone, whichever release made them."""

from collections.abc import Iterator

from stepbench.analysis import readings, scripts
from stepbench.analysis.row import Objection, Row, groups
from stepbench.hardware import variables

SKIPPED_LIMIT = 0.05


def examined(rows: list[Row]) -> list[Row]:
    """The same rows, each with its objection if it has one."""
    for group in groups(rows):
        ran = [row for row in group if row.status == "ok"]
        for row in ran:
            row.objection = next(_to_itself(row), None)
        for check in (_of_other_threads, scripts.of_unlike_samples, *readings.AMONG_POINTS):
            for row, objection in list(check([row for row in ran if not row.objection])):
                row.objection = row.objection or objection
    return rows


def _to_itself(row: Row) -> Iterator[Objection]:
    if any(figures.skipped_share > SKIPPED_LIMIT for figures in row.figures):
        yield Objection(f"over {SKIPPED_LIMIT:.0%} of its updates were skipped, which looks fast")
    if row.point.command:
        yield from readings.objections(row)


def _of_other_threads(rows: list[Row]) -> Iterator[tuple[Row, Objection]]:
    """The first release set every thread count itself. Its runs stand until newer ones join them."""
    ignored = {
        row: [name for result in row.results for name in _ignored(row, result.inherited_env)] for row in rows
    }
    if any(
        row.point.threads.items() & result.inherited_env.items() for row in rows for result in row.results
    ):
        for row, names in ignored.items():
            if names:
                why = f"{names[0]} did not act in its older runs; `--config tag=NAME` measures afresh"
                yield row, Objection(why, voids_figure=True)


def _ignored(row: Row, recorded: dict[str, str]) -> list[str]:
    counts = variables.telling(row.point.threads)
    own_count = str(max(1, row.results[0].hardware.threads * row.point.nodes // row.point.ranks))
    return [name for name, count in counts.items() if recorded.get(name, own_count) != count]
