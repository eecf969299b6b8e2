"""Answers an experiment's further questions in a line each, so that the evidence for them can be folded."""

from typing import NamedTuple

from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row
from stepbench.analysis.search.state import gain
from stepbench.analysis.statuses import what_happened
from stepbench.analysis.why import why
from stepbench.report import phrases, racing, whole_run
from stepbench.report.numbers import milliseconds, signed

_PARITY = {
    "fail": "No",
    "error": "The check failed",
    "not checked": "Not checked",
    "pass": "Yes, as far as it was checked,",
}
_EVIDENCE = {
    "no_effect": "No",
    "unverified": "Unverified",
    "nothing_to_act_on": "Nothing to act on",
    "acted": "Yes",
}
_MOST_NAMED = 3


class Answer(NamedTuple):
    text: str
    is_alarming: bool = False
    """The evidence for such an answer is shown unfolded."""


def is_it_right(findings: Findings) -> Answer:
    states = {row: row.parity.state for row in findings.main_rows if row.parity}
    labels = phrases.labels_by_text(dict(states), _MOST_NAMED)
    said = [f"{word} for {labels[state]}." for state, word in _PARITY.items() if state in labels]
    return Answer(" ".join(said), any(row.is_wrong for row in states))


def did_it_act(findings: Findings) -> Answer:
    switches: dict[str, dict[str, None]] = {}
    for row in findings.main_rows:
        for name, seen in row.changes_seen.items():
            switches.setdefault(seen.state, {})[f"`{name}`"] = None
    said = [
        f"{word} for {', '.join(switches[state])}." for state, word in _EVIDENCE.items() if state in switches
    ]
    return Answer(
        " ".join(said) or "No switch sets a point apart from its baseline.", "no_effect" in switches
    )


def featured(findings: Findings) -> Row | None:
    """Picks the point whose difference from its baseline a reader most wants explained."""
    candidates = [
        row
        for row in findings.main_rows
        if (row.profiles or row.recommended) and row.baseline and row.baseline is not row
    ]
    return max(
        candidates,
        key=lambda row: (
            row.recommended,
            row.verdict in ("faster", "slower"),
            max(gain(row) or 1, 1 / (gain(row) or 1)),
        ),
        default=None,
    )


def why_it_differs(row: Row, findings: Findings) -> Answer:
    """Gives the cause of a point's difference from its baseline, or the reason why that is not known."""
    assert row.baseline
    if row.race:
        return Answer(" ".join(racing.way_there(each) for each in (row, row.baseline)))
    if row.verdict in ("same", "inconclusive") and not row.point.source:
        return Answer(
            f"'{row.label}' is not shown to differ in speed, so its profile may differ only by noise."
        )
    if cause := whole_run.cause(row, row.baseline) or phrases.cause(row, row.baseline):
        return Answer(f"In '{row.label}': {cause.strip()}")
    found = why(row, row.baseline)
    if found is None:
        return Answer(f"Not known, since {_why_no_profile(row.baseline if row.profiles else row, findings)}.")
    if isinstance(found, str):
        return Answer(f"Not known, since {found}.")
    before, after = milliseconds(found.total.before_ms), milliseconds(found.total.after_ms)
    largest = max((*found.categories, *found.rest), key=lambda term: term.change_ms * found.total.change_ms)
    return Answer(
        f"In '{row.label}': the time goes from {before} to {after} ms {found.unit} ({found.total.name}). "
        f"The largest part of that is {signed(largest.change_ms)} ms ({largest.name})."
    )


def _why_no_profile(row: Row, findings: Findings) -> str:
    if row.point.source:
        return f"the import '{row.label}' has no `profile`"
    for job, attempt in row.passes:
        if job.profiler and attempt.result.status != "ok":
            return f"the profiler pass of '{row.label}' {what_happened(attempt.result.status)}"
    planned = (findings.plan.jobs.get(job) for job in row.member.jobs)
    if any(job and job.profiler for job in planned):
        return f"'{row.label}' has no profile yet"
    if not row.program.has_worker:
        return "no profile was recorded. On a GPU, `profile: [auto]` records one of a `command`"
    return "no profile was recorded. Add `profile: [torch]` to the experiment, and run it again"
