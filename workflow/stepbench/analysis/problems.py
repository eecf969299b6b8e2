"""Finds the reasons why a sweep should exit non-zero, and its exit status."""

from stepbench import passes
from stepbench.analysis.decisions import Decision, decisions_of
from stepbench.analysis.failures import causes
from stepbench.analysis.findings import Findings
from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Job
from stepbench.records.answer import ExitStatus
from stepbench.store import Attempt


def exit_status(stored: StoredResults, findings: list[Findings], is_finished: bool) -> ExitStatus:
    choices = {decision.choice for each in findings for decision in held_back(each)}
    if "reject" in choices or problems(stored, findings) or not is_finished:
        return ExitStatus.FAILED
    return ExitStatus.UNDECIDED if choices else ExitStatus.OK


def held_back(findings: Findings) -> list[Decision]:
    """Lists the points that the experiment's gate does not let through, if it is a gate."""
    if not findings.experiment.fails_on_slower:
        return []
    return [decision for decision in decisions_of(findings) if decision.choice != "keep"]


def has_failed_its_gate(findings: Findings) -> bool:
    return any(decision.choice == "reject" for decision in held_back(findings))


def problems(stored: StoredResults, findings: list[Findings]) -> list[str]:
    """Lists what went wrong. A gate's parity check that could not be made leaves it undecided instead."""
    gated = {row.point.id for each in findings if each.experiment.fails_on_slower for row in each.rows}
    found = _failed_jobs(stored, gated)
    found += [f"{each.experiment.name} / {why}" for each in findings for why in _of_an_experiment(each)]
    rows = [row for each in findings for row in each.rows if not row.point.source]
    if rows and not any(result.status == "ok" for row in rows for result in row.results):
        found.append("no run ended `ok`")
    return found


def _failed_jobs(stored: StoredResults, gated: set[str]) -> list[str]:
    """Gives one line for each cause by which runs or passes failed, and none for what that held up."""
    failed = {job.id for job, _ in stored.failures()}
    ended: dict[str, list[tuple[Job, Attempt]]] = {}
    for job in (job for job in stored.jobs.values() if job.id in stored.attempts):
        kind = passes.of(job)
        if kind.rule and not kind.is_optional and not (kind.rule == "parity" and job.point in gated):
            ended.setdefault(job.point, []).append((job, stored.attempts[job.id]))
    failed &= {job.id for of_a_point in ended.values() for job, _ in of_a_point}
    return [
        f"{stored.describe(job, where)}: {last.result.status}: {last.result.reason} (see {last.folder})"
        for of_a_point in ended.values()
        for where, job, last in causes(of_a_point)
        if job.id in failed and last.result.blocked_by not in failed
    ]


def _of_an_experiment(findings: Findings) -> list[str]:
    found = [
        f"{state.baseline.label}: the search needs its baseline: {state.obstacle}"
        for state in findings.searches
        if state.obstacle
    ]
    if not findings.experiment.fails_on_slower:
        return _parity_failures(findings) + found
    if len({row.member.group for row in findings.rows}) == len(findings.rows):
        found.append("`fail_on: slower` has no point with a baseline to judge")
    return found


def _parity_failures(findings: Findings) -> list[str]:
    """Lists the points that failed parity. What a search has ruled out is a finding, and fails nothing."""
    return [
        f"{row.label}: parity: {row.parity.state}: {row.parity.detail}"
        for row in findings.rows
        if row.parity and row.is_wrong and not row.member.is_on_demand and not row.point.source
    ]
