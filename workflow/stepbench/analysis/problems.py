"""Finds the reasons why a sweep should exit non-zero."""

from stepbench import passes
from stepbench.analysis.findings import Findings
from stepbench.analysis.stored_results import StoredResults


def problems(stored: StoredResults, findings: list[Findings]) -> list[str]:
    found = [
        f"{stored.describe(job)}: {last.result.status}: {last.result.reason} (see {last.folder})"
        for job, last in stored.failures()
        if passes.of(job).rule and not passes.of(job).is_optional
    ]
    found += [f"{each.experiment.name} / {why}" for each in findings for why in gate(each)]
    rows = [row for each in findings for row in each.rows if not row.point.source]
    found += [f"{each.experiment.name} / {why}" for each in findings for why in parity_failures(each)]
    found += [
        f"{each.experiment.name} / {state.baseline.label}: the search needs its baseline: {why}"
        for each in findings
        for state in each.searches
        if (why := state.obstacle)
    ]
    if rows and not any(result.status == "ok" for row in rows for result in row.results):
        found.append("no run ended `ok`")
    return found


def parity_failures(findings: Findings) -> list[str]:
    """Lists the points that failed parity. What a search has ruled out is a finding, and fails nothing."""
    return [
        f"{row.label}: parity: {row.parity.state}: {row.parity.detail}"
        for row in findings.rows
        if row.parity and row.is_wrong and not row.member.is_on_demand and not row.point.source
    ]


def gate(findings: Findings) -> list[str]:
    """Lists what `fail_on: slower` holds against an experiment. A point that cannot be judged fails it."""
    found = []
    for row in findings.rows if findings.experiment.fails_on_slower else ():
        if row.verdict == "slower" and row.speedup and row.baseline:
            speed = f", at {row.speedup.figure:.3f}x its speed" if row.speedup.figure else ""
            found.append(f"{row.label}: slower than '{row.baseline.label}'{speed}")
        elif row.runs and not row.can_be_judged:
            why = row.objection.why if row.objection else f"{row.status}: {row.reason}"
            found.append(f"{row.label}: `fail_on: slower` cannot judge it ({why})")
        elif row.speedup and row.speedup.low is None:
            found.append(f"{row.label}: `fail_on: slower` cannot judge it from one run; raise `repeats`")
    if findings.experiment.fails_on_slower and not found and not any(row.speedup for row in findings.rows):
        found.append("`fail_on: slower` has no point with a baseline to judge")
    return found
