"""Lays the findings out as tables."""

from collections.abc import Callable, Iterable

from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.row import Row
from stepbench.analysis.tables import records
from stepbench.analysis.tables.columns import layouts

Table = list[list[object]]
"""The first line names the columns, and None stands for an empty cell."""


def tables(findings: list[Findings]) -> dict[str, Table]:
    rows = [(each.experiment.name, row) for each in findings for row in each.rows]
    settings = dict(zip((row for _, row in rows), records.settings([row for _, row in rows]), strict=True))
    gains: dict[Row, list[Gain]] = {}
    for gain in (gain for each in findings for gain in each.gains):
        gains.setdefault(gain.with_it, []).append(gain)
    sources: dict[str, Callable[[Row], Iterable[records.Record]]] = {
        "summary": lambda row: (each | settings[row] for each in records.summary(row)),
        "runs": records.runs,
        "steps": records.steps,
        "kernels": records.kernels,
        "timelines": records.timelines,
        "gemms": records.gemms,
        "why": records.differences,
        "ladder": lambda row: map(records.of_gain, gains.get(row, [])),
    }
    return {
        name: _table(
            name,
            [
                {"experiment": title, "point": row.member.label} | each
                for title, row in rows
                for each in source(row)
            ],
        )
        for name, source in sources.items()
    }


def _table(name: str, lines: list[records.Record]) -> Table:
    """Lays records out as a table, with the columns of every sweep first and the varying settings last."""
    found = dict.fromkeys([*layouts()[name].columns, *(column for line in lines for column in line)])
    columns = sorted(found, key=lambda column: column.startswith("set."))
    return [[*columns], *([line.get(column) for column in columns] for line in lines)]
