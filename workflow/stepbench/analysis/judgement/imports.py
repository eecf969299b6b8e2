"""Sets each imported run against the point that it names, which may be in any experiment."""

from stepbench.analysis import log_pauses, pairing
from stepbench.analysis.findings import Findings
from stepbench.analysis.judgement.notes import why_unfit
from stepbench.analysis.judgement.steps import add_notes, settle
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup


def judge_imports(findings: list[Findings]) -> None:
    by_name = {(each.experiment.name, row.member.label): row for each in findings for row in each.rows}
    for row in by_name.values():
        if row.member.against and row.can_be_judged:
            _judge(row, by_name[row.member.against])


def _judge(row: Row, other: Row) -> None:
    if not other.can_be_judged:
        add_notes(row, "caveat", [f"not compared, since '{other.label}' {why_unfit(other)}"])
        return
    if why := log_pauses.why_not_comparable(row, other):
        add_notes(row, "caveat", [f"not compared, since {why}"])
        return
    settle(row, baseline=other)
    if other.point.source and not other.member.against:
        settle(other, baseline=other)
    if row.rates and other.rates:
        settle(row, speedup=pairing.unpaired(row, other))
        add_notes(row, "caveat", ["a log is one run, and nothing checks that its samples are the same work"])
    elif (ours_ms := log_pauses.whole_step_ms(row)) and (theirs_ms := log_pauses.whole_step_ms(other)):
        settle(row, speedup=Speedup(theirs_ms / ours_ms))
        note = "its speed-up is in steps per second, and holds only if both steps do the same work"
        add_notes(row, "caveat", [note])
