"""Groups a point's runs and passes that did not end well, so that each cause is told once."""

from collections.abc import Iterable
from typing import NamedTuple

from stepbench import passes
from stepbench.records import Job
from stepbench.store import Attempt


class Cause(NamedTuple):
    where: str
    """Names the runs and passes that ended this way, as in "all 3 runs"."""
    job: Job
    attempt: Attempt
    """These two are the first that ended this way."""


def causes(ended: Iterable[tuple[Job, Attempt]]) -> list[Cause]:
    """`ended` holds all jobs of one point, also those that went well."""
    ended = list(ended)
    runs = [attempt for job, attempt in ended if passes.of(job).is_run]
    by_cause: dict[tuple[str, str], list[tuple[Job, Attempt]]] = {}
    for job, attempt in ended:
        if attempt.result.status != "ok":
            by_cause.setdefault((attempt.result.status, attempt.result.reason), []).append((job, attempt))
    return [Cause(_where([job for job, _ in alike], runs), *alike[0]) for alike in by_cause.values()]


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
