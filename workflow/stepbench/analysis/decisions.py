"""Decides for each point whether to keep it. A point is kept only on evidence, and never for want of any."""

from dataclasses import dataclass
from typing import Literal

from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row, groups
from stepbench.analysis.statistics import Speedup
from stepbench.records.answer import Choice, Goal

Ground = Literal[
    "faster",
    "not_slower",
    "failed",
    "changes_the_maths",
    "ruled_out",
    "slower",
    "learns_less",
    "no_gain",
    "pending",
    "no_verdict",
    "alone",
    "no_baseline",
    "unverified",
    "speed_says_nothing",
    "other_work",
    "leaks",
    "not_confirmed",
    "too_few_runs",
    "unsettled",
]
_KEPT = ("faster", "not_slower")
_REJECTED = ("failed", "changes_the_maths", "ruled_out", "slower", "learns_less", "no_gain")


@dataclass(frozen=True)
class Decision:
    row: Row
    goal: Goal
    ground: Ground

    @property
    def choice(self) -> Choice:
        if self.ground in _KEPT:
            return "keep"
        return "reject" if self.ground in _REJECTED else "undecided"


def decisions_of(findings: Findings) -> list[Decision]:
    """Gives a decision for each point, but for a sound baseline that others are compared with."""
    goal: Goal = "not_slower" if findings.experiment.fails_on_slower else "faster"
    baselines = {row.baseline for row in findings.rows if row.baseline is not row}
    decisions = []
    for first, *others in groups(findings.rows):
        # An import can be the baseline of one import, and be compared with another.
        is_a_baseline = bool(others) or (first in baselines and not first.speedup)
        is_sound = first.can_be_judged and not first.is_wrong
        for row in others if is_a_baseline and is_sound else [first, *others]:
            is_alone = not (others or row.speedup)
            ground = _of_its_own_runs(row) or ("alone" if is_alone else _of_the_comparison(row, first, goal))
            decisions.append(Decision(row, goal, ground))
    return decisions


def of_the_interval(speedup: Speedup, goal: Goal) -> Ground:
    """Judges by the speed alone. The tolerance is the speed-up's resolution."""
    if speedup.low is None or speedup.high is None:
        return "too_few_runs"
    if speedup.verdict == "faster":
        return "faster"
    if speedup.verdict == "slower":
        return "slower"
    if goal == "not_slower" and speedup.low >= 1 - speedup.resolution:
        return "not_slower"
    if goal == "faster" and speedup.high <= 1 + speedup.resolution:
        return "no_gain"
    return "unsettled"


def _of_its_own_runs(row: Row) -> Ground | None:
    if row.status == "pending":
        return "pending"
    if row.status != "ok":
        return "failed"
    if row.parity and row.parity.state == "fail":
        return "changes_the_maths"
    if row.objection:
        return "no_verdict"
    if row.outcome == "ruled out":
        return "unverified" if is_unverified(row) else "ruled_out"
    return None


def _of_the_comparison(row: Row, first: Row, goal: Goal) -> Ground:
    """`first` is the baseline that the user named. A gate accepts no other in its place."""
    if not (row.speedup and row.baseline) or (goal == "not_slower" and row.baseline is not first):
        return "no_baseline"
    by_speed = of_the_interval(row.speedup, goal)
    if row.notes_of("learning"):
        return "learns_less"
    if row.is_only_a_proof:
        return "speed_says_nothing"
    if by_speed in _REJECTED:
        return by_speed
    if row.outcome in ("tried", "leaner"):
        return "not_confirmed"
    if row.awaits_parity:
        return "pending"
    if is_unverified(row):
        return "unverified"
    if goal == "faster" and row.member.work != row.baseline.member.work:
        return "other_work"
    if row.adds_a_leak:
        return "leaks"
    return by_speed


def is_unverified(row: Row) -> bool:
    """Says whether a parity check applies to it, and has given no answer."""
    if row.notes_of("doubted_switch"):
        return True
    return row.parity is not None and (row.parity.state == "error" or row.parity.is_unverified)
