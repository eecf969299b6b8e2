"""Puts a decision in words: its reason, what makes it doubtful, and the one thing to do next."""

import os
import shlex
from pathlib import Path
from typing import get_args

from stepbench.analysis.decisions import Decision, Ground
from stepbench.analysis.findings import Findings
from stepbench.analysis.problems import has_failed_its_gate, held_back
from stepbench.analysis.row import NoteKind, Row
from stepbench.analysis.statuses import what_happened
from stepbench.report import devices, phrases, racing, searching, unsettled, wording
from stepbench.store import results_folder

_FIXED_NEXT_STEPS: dict[Ground, str] = {
    "changes_the_maths": "Mend it. If it is meant to change the mathematics, `stepbench race` or a `target` "
    "can judge it.",
    "ruled_out": "Leave it out.",
    "slower": "Drop the change, or see in the report where its time goes.",
    "learns_less": "Drop the change, or let `stepbench race` judge it by the time to a loss.",
    "no_gain": "Drop the change, unless it has another use than speed.",
    "pending": "Run the same command again, which resumes.",
    "no_verdict": "Remove that cause, and measure again.",
    "alone": "For a verdict, compare it with another point, as `variants` or `against` do.",
    "no_baseline": "Give it a baseline that runs well, and measure again.",
    "unverified": "Remove that cause, and measure again.",
    "speed_says_nothing": "Measure it on the hardware that it is meant for.",
    "other_work": "Let `stepbench race` or a `target` judge which of the two learns sooner.",
    "leaks": "Find the leak with `stepbench profile`, and measure again.",
    "not_confirmed": "To confirm it, compare it with the baseline in an experiment of its own.",
    "too_few_runs": "Raise `repeats`, or make it `auto`.",
}


def reason(decision: Decision, findings: Findings) -> str:
    row, ground = decision.row, decision.ground
    this = f"'{row.label}'"
    if ground == "pending":
        return f"{this} has not been {'checked for parity' if row.runs else 'measured'} yet."
    if ground == "failed":
        stop = "" if row.reason.endswith((".", "?", "!")) else "."
        return f"{this} {what_happened(row.status)}: {row.reason}{stop}"
    if ground == "changes_the_maths":
        return wording.do_not_use(row)
    if ground == "ruled_out":
        return f"{this} is ruled out: {row.flaw}."
    if ground in ("no_verdict", "alone"):
        return wording.figure(row)
    if not (row.speedup and row.baseline) or ground == "no_baseline":
        return f"{wording.figure(row)} It has no baseline to be judged against."
    if row.race:
        speed = racing.sentence(row, findings)
    elif ground == "not_slower" and row.verdict != "same":
        tolerance, span = f"{100 * row.speedup.resolution:g}%", unsettled.known(row.speedup)
        speed = f"{this} is no slower than '{row.baseline.label}', within {tolerance}: it is {span}."
    else:
        speed = wording.speed(row)
    return f"{speed} {_qualification(decision)}".strip()


def gate(findings: Findings) -> list[str]:
    """Says what an experiment's gate holds back. It is empty if the gate passes, or if there is none."""
    return [reason(each, findings) for each in held_back(findings)]


def notes(row: Row) -> list[str]:
    """Lists the notes on a point, the gravest first."""
    return [text for kind in get_args(NoteKind) for text in row.notes_of(kind)]


def doubts(row: Row) -> list[str]:
    """Gives what makes a point's answer doubtful: first in its own runs, and then in its baseline's."""
    own = _own_doubts(row)
    theirs = _own_doubts(row.baseline) if row.baseline else []
    return own + [f"Of the baseline: {text}" for text in theirs if text not in own]


def _own_doubts(row: Row) -> list[str]:
    """Gives the notes as whole sentences, after a GPU that was left idle."""
    idle = [f"it ran on the CPU, and not on {cause}"] if (cause := devices.idle_gpu(row)) else []
    return [f"{text[0].upper()}{text[1:]}." for text in (*idle, *notes(row))]


def next_step(decision: Decision, findings: Findings) -> str:
    row = decision.row
    if decision.ground == "failed":
        return _after_a_failure(row, findings)
    if decision.choice == "undecided" and searching.is_unfinished(findings):
        return searching.next_step(findings)
    if decision.ground == "unsettled":
        assert row.speedup and row.baseline
        return unsettled.next_step(row.speedup, row, row.baseline, findings)
    if decision.ground == "unverified" and decision.goal == "faster":
        return "Remove that cause. To go by the speed alone, give `--no-parity` or `parity: false`."
    if decision.ground == "too_few_runs" and row.point.source:
        return "For a verdict, let stepbench run both itself. An import is a single run."
    if decision.choice != "keep":
        return _FIXED_NEXT_STEPS[decision.ground]
    if decision.goal == "not_slower":
        return "Merge it."
    rivals = (each for each in findings.rows if each.recommended and each.baseline is row.baseline)
    best = next(rivals, row)
    return f"Keep '{row.label}'." if best is row else f"Keep '{best.label}', which is the best of them."


def asking_again_helps(decision: Decision, findings: Findings) -> bool:
    """Says whether the same command would measure more of what is missing for a decision."""
    row = decision.row
    if decision.choice != "undecided":
        return False
    if decision.ground == "pending" or searching.is_unfinished(findings):
        return True
    if decision.ground != "unsettled" or has_failed_its_gate(findings):
        return False
    assert row.speedup and row.baseline
    if row.speedup.is_as_sure_as_it_gets or row.has_too_few_digits_beside(row.baseline):
        return False
    return row.stopping_rule.is_auto and row.stopping_rule.goes_on


def _qualification(decision: Decision) -> str:
    """Says what the decision rests on beside the speed-up."""
    row, ground = decision.row, decision.ground
    assert row.speedup
    tolerance = f"{100 * row.speedup.resolution:g}%"
    if ground == "no_gain" and row.verdict != "same":
        return f"That rules out a gain of over {tolerance}."
    if ground == "not_slower" and row.race and row.verdict != "same":
        return f"That rules out a slow-down of over {tolerance}.{phrases.held(row)}"
    if ground == "unverified":
        detail = next(iter(row.notes_of("doubted_switch")), row.parity.detail if row.parity else "")
        return f"But its mathematics could not be checked: {detail.removeprefix('never recommended: ')}."
    if ground == "learns_less":
        return f"But it is {row.notes_of('learning')[0]}."
    if ground == "leaks":
        return f"But {row.leak}."
    if ground == "speed_says_nothing":
        return "But on this machine its speed says nothing."
    if ground == "other_work":
        return "But it does other work than its baseline."
    if ground == "not_confirmed":
        return "The search has not confirmed that."
    return phrases.held(row).strip() if decision.choice == "keep" and not row.race else ""


def _after_a_failure(row: Row, findings: Findings) -> str:
    if row.status in ("unsupported", "no_effect"):
        return "Leave it out, or remove that cause."
    folder = next(attempt.folder for _, attempt in row.runs if attempt.result.status == row.status)
    plan, results = findings.plan, results_folder.current()
    again = ["stepbench", "run", os.path.relpath(Path(plan.folder, plan.config))]
    if results != results_folder.USUAL:
        again += ["--results", os.path.relpath(results)]
    again += ["--config", "retry=failed", *([f"tag={plan.tag}"] if plan.tag else [])]
    return f"Read the log in {folder}. If the machine was at fault, `{shlex.join(again)}` measures it again."
