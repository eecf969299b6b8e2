"""Builds the documents for programs: the answer of `--json`, and the figures for a chart of benchmarks."""

import math

from stepbench.analysis import problems, units
from stepbench.analysis.decisions import Decision, decisions_of
from stepbench.analysis.findings import Findings
from stepbench.analysis.regression import Match, Regressions
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.records import Parity, Values
from stepbench.records.answer import Answer, PointAnswer
from stepbench.report import phrases, reasons

_AFTER_A_COMPARISON = {
    "keep": "Keep the new version.",
    "reject": "Keep the old version, or find the commit with `stepbench bisect`.",
    "undecided": "Remove that cause, or measure both sweeps on with a larger `budget`.",
}


def of_a_sweep(stored: StoredResults, findings: list[Findings], pending: int) -> Answer:
    """`pending` counts the runs and passes that are left."""
    found = problems.problems(stored, findings)
    found += [f"{each.experiment.name}: {why}" for each in findings for why in reasons.gate(each)]
    if pending:
        found.append(f"{pending} or more runs and passes are left; the same command goes on")
    return Answer(
        exit_status=problems.exit_status(stored, findings, is_finished=not pending),
        problems=found,
        points=[of_a_point(decision, each) for each in findings for decision in decisions_of(each)],
    )


def of_a_point(decision: Decision, findings: Findings) -> PointAnswer:
    row = decision.row
    baseline = row.baseline if row.baseline is not row else None
    return PointAnswer(
        experiment=findings.experiment.name,
        baseline=baseline.member.label if baseline else None,
        goal=decision.goal,
        decision=decision.choice,
        reason=reasons.reason(decision, findings),
        next_step=reasons.next_step(decision, findings),
        ask_again=reasons.asking_again_helps(decision, findings),
        doubts=reasons.doubts(row),
        **_figures(row, row.speedup, row.parity),
    )


def of_two_sweeps(found: Regressions) -> Answer:
    status, sentence = found.outcome()
    points = [_of_a_match(match, found) for match in found.matches]
    return Answer(exit_status=status, problems=[sentence] if status else [], points=points)


def benchmark_entries(findings: list[Findings]) -> list[Values]:
    """Gives the throughputs and speed-ups in github-action-benchmark's format `customBiggerIsBetter`."""
    entries = []
    for each in findings:
        for row in (row for row in each.main_rows if row.can_be_judged and not row.is_wrong):
            name, unit = f"{each.experiment.name} / {row.member.label}", units.of(row)
            if (rate := row.rate(unit)) and not row.race:
                entries.append({"name": name, "unit": f"{unit}/s", "value": rate, "extra": row.device})
            if row.speedup and row.speedup.figure:
                entry = {"name": f"{name}, speed-up", "unit": "x", "value": row.speedup.figure}
                entries.append(entry | {"range": phrases.interval(row.speedup), "extra": row.verdict})
    return entries


def _of_a_match(match: Match, found: Regressions) -> PointAnswer:
    experiment = match.name.removesuffix(f" / {match.new.label}")
    said = [f"it is {phrases.brief(match.speedup)}"] if match.speedup else []
    return PointAnswer(
        experiment=experiment,
        baseline=found.old.names[match.old],
        goal="not_slower",
        decision=match.choice,
        reason=f"Against the old sweep, {'; '.join(said + match.notes)}.",
        next_step=_AFTER_A_COMPARISON[match.choice],
        ask_again=False,
        doubts=match.notes,
        **_figures(match.new, match.speedup, match.maths),
    )


def _figures(row: Row, speedup: Speedup | None, parity: Parity | None) -> Values:
    low, high = (speedup.low, speedup.high) if speedup else (None, None)
    return {
        "point": row.member.label,
        "title": row.label,
        "status": row.status,
        "verdict": speedup.verdict if speedup else None,
        "speedup": speedup.figure if speedup else None,
        "speedup_low": low or None,
        "speedup_high": None if high == math.inf else high,
        "rounds": speedup.rounds if speedup else 0,
        "parity": parity.state if parity else None,
        "step_ms": row.whole_step_ms if row.samples_per_s else None,
        "peak_memory_mb": row.peak_memory_mb,
        "tensor_memory_mb": row.tensor_memory_mb,
        "commit": row.point.checkout.commit if row.point.checkout else None,
        "device": row.device or None,
    }
