"""Lists the runs and passes that did not end well, each cause once."""

from collections.abc import Iterable
from typing import NamedTuple

from stepbench.analysis.failures import causes
from stepbench.analysis.row import Row
from stepbench.records import Job, digest
from stepbench.store import Attempt


class Failed(NamedTuple):
    label: str
    where: str
    """Names the runs and passes that ended this way, as in "all 3 runs"."""
    attempt: Attempt
    anchor: str


def of_row(row: Row, place: str) -> list[Failed]:
    """Gives a point's failures. `place` tells it from the same point elsewhere on the page."""
    return among([*row.runs, *row.planned_passes], row.label, place)


def among(ended: Iterable[tuple[Job, Attempt]], label: str, place: str) -> list[Failed]:
    return [
        Failed(label, cause.where, cause.attempt, f"failure-{digest([place, label, cause.job.id])}")
        for cause in causes(ended)
    ]
