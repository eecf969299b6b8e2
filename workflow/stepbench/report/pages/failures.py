"""Lists the runs and passes that did not end well, each cause once."""

from collections.abc import Iterable
from typing import NamedTuple

from stepbench import passes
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
    ended = list(ended)
    runs = [attempt for job, attempt in ended if passes.of(job).is_run]
    by_cause: dict[tuple[str, str], list[tuple[Job, Attempt]]] = {}
    for job, attempt in ended:
        if attempt.result.status != "ok":
            by_cause.setdefault((attempt.result.status, attempt.result.reason), []).append((job, attempt))
    found = []
    for alike in by_cause.values():
        job, attempt = alike[0]
        where = _where([job for job, _ in alike], runs)
        found.append(Failed(label, where, attempt, f"failure-{digest([place, label, job.id])}"))
    return found


def _where(failed: list[Job], runs: list[Attempt]) -> str:
    parts = [passes.of(job).title(job) for job in failed if not passes.of(job).is_run]
    count = len(failed) - len(parts)
    if count == len(runs) == 1:
        parts.insert(0, "its only run")
    elif count and count == len(runs):
        parts.insert(0, f"all {count} runs")
    elif count:
        has_worked = any(each.result.status == "ok" for each in runs)
        parts.insert(0, f"{count} of {len(runs)} runs" + ("" if has_worked else ", none of which worked"))
    return ", ".join(parts)
