"""Lists the runs and passes that did not end well, each cause once."""

from collections.abc import Iterable
from typing import NamedTuple

from stepbench import passes
from stepbench.analysis.row import Row
from stepbench.records import Job, digest
from stepbench.store import Attempt


class Failed(NamedTuple):
    label: str
    titles: list[str]
    """The titles of the runs and passes that ended this way."""
    attempt: Attempt
    anchor: str


def of_row(row: Row, place: str) -> list[Failed]:
    """Gives a point's failures. `place` tells it from the same point elsewhere on the page."""
    return among([*row.runs, *row.planned_passes], row.label, place)


def among(ended: Iterable[tuple[Job, Attempt]], label: str, place: str) -> list[Failed]:
    found: dict[tuple[str, str], Failed] = {}
    for job, attempt in ended:
        if (result := attempt.result).status != "ok":
            first = Failed(label, [], attempt, f"failure-{digest([place, label, job.id])}")
            found.setdefault((result.status, result.reason), first).titles.append(passes.of(job).title(job))
    return list(found.values())
