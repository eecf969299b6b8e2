"""Decides which parity passes a comparison still needs. Two trails that decide spare the anchored ones."""

from stepbench.analysis.judgement import listed, steps
from stepbench.analysis.parity import references
from stepbench.analysis.stored_results import StoredResults
from stepbench.passes.parity import Trailing
from stepbench.readers.categories import Categories
from stepbench.records import Comparison, Job


def needed(stored: StoredResults, comparison: Comparison, planned: list[Job]) -> list[Job]:
    """Takes the planned jobs that have not ended. While a trail is left, any of them may be needed."""
    experiment, members = stored.plan.experiment(comparison), stored.plan.members(comparison)
    if not planned or any(job.kind == Trailing.kind for job in planned):
        return planned
    categories = Categories()
    rows = steps.raise_objections(
        [steps.measured_row(stored, experiment, each, categories) for each in members]
    )
    checked = references.check(stored.plan, experiment, rows, listed.baselines_of(rows)).values()
    awaited = {job.id: job for each in reversed(checked) for job in reversed(each.awaited)}
    # A point on another machine is checked in a job of its own, which cannot ask this one for a pass.
    elsewhere = {each.group for each in experiment.members if each.point not in comparison.points}
    kept = {job for each in members if each.group in elsewhere for job in each.jobs}
    spared = {job for each in checked for job in each.spared} - kept
    return [awaited.get(job.id, job) for job in planned if job.id in awaited or job.id not in spared]
