"""Why a sweep should exit non-zero."""

from stepbench.analysis.progress import Progress
from stepbench.analysis.summary import summarise
from stepbench.records import FAILURES


def problems(progress: Progress) -> list[str]:
    plan = progress.plan
    found = [
        f"{plan.describe(job)}: {last.result.status}: {last.result.reason} (see {last.folder})"
        for job in plan.jobs.values()
        if (last := progress.attempts.get(job.id)) and last.result.status in FAILURES
    ]
    found += [
        f"{comparison.experiment.name} / {row.label}: parity: {row.parity.state}: {row.parity.detail}"
        for comparison in summarise(progress)
        for row in comparison.rows
        if row.parity and row.is_wrong and not row.point.source
    ]
    runs = [progress.result(job.id) for job in plan.jobs.values() if job.kind == "run"]
    if runs and not any(run and run.status == "ok" for run in runs):
        found.append("no run ended `ok`")
    return found
