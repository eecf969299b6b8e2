"""Why a sweep should exit non-zero."""

from stepbench import passes
from stepbench.analysis.progress import Progress
from stepbench.analysis.summary import summarise
from stepbench.records import FAILURES


def problems(progress: Progress) -> list[str]:
    found = [
        f"{progress.describe(job)}: {last.result.status}: {last.result.reason} (see {last.folder})"
        for job in progress.jobs.values()
        if (last := progress.attempts.get(job.id)) and last.result.status in FAILURES
        if passes.of(job).rule and not passes.of(job).is_optional
    ]
    rows = [
        (each.experiment.name, row)
        for each in summarise(progress)
        for row in each.rows
        if not row.point.source
    ]
    found += [
        f"{name} / {row.label}: parity: {row.parity.state}: {row.parity.detail}"
        for name, row in rows
        if row.parity and row.is_wrong
    ]
    if rows and not any(result.status == "ok" for _, row in rows for result in row.results):
        found.append("no run ended `ok`")
    return found
