"""Figures and verdicts in words, for the page and the terminal."""

import re
import shlex
import statistics

from stepbench.analysis import costs
from stepbench.analysis.row import Row, varying_settings
from stepbench.analysis.scaling import Series, scaling_series
from stepbench.analysis.scripts import caveats
from stepbench.analysis.search.state import gain as gain_of
from stepbench.analysis.summary import UNPAIRED, Findings, Gain, is_unpaired
from stepbench.analysis.why import Term, Why, why
from stepbench.records import RUN_DIR, Script
from stepbench.report import advising, phrases, searching
from stepbench.report.numbers import number, ratio
from stepbench.report.phrases import first_few, interval
from stepbench.report.unsettled import BUSY, explained

_NAMES, _KERNELS = 8, 6


def how_measured(findings: Findings) -> str:
    rounds = {round.id: round for row in findings.rows if row.speedup for round, _ in row.rounds.values()}
    if not rounds:
        return ""
    in_turns = sum(round.in_turns for round in rounds.values())
    given = (round.why_not for row in findings.rows for round, _ in row.rounds.values())
    reasons = {re.sub("^'.*' ", "", why): why for why in given}.values()  # one point stands for the others
    since = f", since {' and '.join(filter(None, reasons))}" * any(reasons)
    ways = {
        "in turns, a few steps at a time": in_turns,
        f"one after the other{since}": len(rounds) - in_turns,
    }
    said = "; ".join(f"{count} round{'s' * (count > 1)} ran {way}" for way, count in ways.items() if count)
    effort, shares = findings.experiment.effort, [row.others_share or 0 for row in findings.rows if row.rates]
    share = statistics.fmean(shares)
    busy = f" Other processes took {share:.0%} of the cores." * (share >= BUSY)
    idle = " `budget` does not act, since `repeats` is a number." * (
        effort.budget_s is not None and not effort.is_auto
    )
    return f"{said}.{busy}{idle}"


def remarks(findings: Findings) -> list[str]:
    """What holds for a whole experiment, each thing once."""
    counted: dict[str, list[str]] = {}
    for row in findings.rows:
        if row.samples:
            counted.setdefault(row.samples.how, []).append(f"'{row.label}'")
    whose = {how: f" of {', '.join(labels[:_NAMES])}" * (len(counted) > 1) for how, labels in counted.items()}
    said = [f"Samples{whose[how]} are counted as {how}." for how in list(counted)[:_NAMES]]
    if findings.rows[0].point.attachment and "command" in varying_settings(findings.rows):
        commands = (
            (row.label, row.point.program.argv)
            for row in findings.rows[:_NAMES]
            if isinstance(row.point.program, Script)
        )
        said = [
            f"'{label}' is `{shlex.join(argv).replace(RUN_DIR, '{run_dir}')}`." for label, argv in commands
        ] + said
    searched = searching.remarks(findings) if findings.searches else ()
    return [*searched, *filter(None, [how_measured(findings)]), *said]


def conclusions(comparison: Findings) -> list[str]:
    said = searching.conclusions(comparison) if comparison.searches else _of_listed_points(comparison)
    return said + advising.next_steps(comparison)


def _of_listed_points(comparison: Findings) -> list[str]:
    rows = comparison.rows
    wrong = [f"Do not use '{row.label}': {_wrong(row)}." for row in rows if row.is_wrong]
    best = [f"Recommended: {_sentence(row, comparison)}{_leak(row)}" for row in rows if row.recommended]
    judged = [row for row in rows if row.speedup and not row.is_wrong and not row.recommended]
    judged.sort(key=lambda row: (row.verdict != "faster", row.verdict == "inconclusive", -gain_of(row)))
    compared = [each for row in rows if row.speedup for each in (row, row.baseline)]
    alone = [row for row in rows if row.status == "ok" and row not in compared and not row.is_wrong]
    figures = first_few(alone, figure)
    if len({row.member.group for row in alone}) > 1 and comparison.experiment.layout != "imports":
        figures.append("These points do unlike work, so they get no verdict.")
    gains = [
        gain for gain in comparison.gains if gain.speedup and gain.without_it is not gain.with_it.baseline
    ]
    return [
        *first_few(wrong, str),
        *first_few(best, str),
        *first_few(judged, lambda row: _sentence(row, comparison)),
        *first_few(gains, lambda gain: _worth(gain, comparison)),
        *figures,
        *first_few(scaling_series(rows), _scaling),
        *first_few(costs.cheapest(rows), phrases.cost),
    ] or ["No point has a usable run."]


def _leak(row: Row) -> str:
    return f" But {row.leak}." if row.leak else ""


def _wrong(row: Row) -> str:
    assert row.parity
    verb = "did not hold" if row.parity.state == "fail" else "could not be checked"
    return f"its mathematics {verb} ({row.parity.detail})"


def figure(row: Row) -> str:
    if row.objection:
        return f"'{row.label}' gets no verdict: {row.objection.why}."
    if row.samples_per_s:
        return f"'{row.label}' ran at {number(row.samples_per_s)} samples/s."
    if row.step_ms:
        return f"'{row.label}' took {number(row.step_ms)} ms per step."
    return f"'{row.label}' gives no throughput{', only a profile' * bool(row.profiles)}."


def _worth(gain: Gain, findings: Findings) -> str:
    assert gain.speedup
    where = "On top of the rung below" if gain.pair.kind == "rung" else "With all other switches on"
    cell = f" (in '{gain.with_it.label}')" if gain.pair.kind == "left_out" else ""
    doubt = "; a point's parity is not `pass`" * (gain.with_it.is_wrong or gain.without_it.is_wrong)
    worth = f"{ratio(gain.speedup.ratio)}x ({interval(gain.speedup)})"
    said = f"{where}{cell}, {gain.pair.change} gives {worth}: {gain.speedup.verdict}{doubt}."
    if gain.speedup.verdict == "inconclusive" and gain.speedup.low:
        said += f" It is {explained(gain.speedup, gain.with_it, gain.without_it, findings)}"
    return said


def _scaling(series: Series) -> str:
    few, most = series.rows[0], series.rows[-1]
    return f"'{most.label}' reaches {most.scaling_efficiency:.0%} of ideal scaling from '{few.label}'."


def _sentence(row: Row, findings: Findings) -> str:
    assert row.speedup and row.baseline
    this, other = f"'{row.label}'", f"'{row.baseline.label}'"
    span = f"95% interval {interval(row.speedup)}" if row.speedup.low else "one run gives no interval"
    speed = f"{ratio(row.speedup.ratio)}x its speed ({span})"
    unsure = phrases.held(row) * bool(
        row.point.attachment and row.parity and row.parity.state == "not checked"
    )
    idle = "".join(
        f" `{name}` had no effect: {seen.seen}."
        for name, seen in row.changes_seen.items()
        if seen.state == "no_effect" and row.point.attachment
    )
    unsure += phrases.emulated(row)
    if row.verdict == "same":
        return (
            f"{this} is as fast as {other}, within {100 * row.speedup.resolution:g}% ({span}).{unsure}{idle}"
        )
    if row.verdict == "inconclusive":
        if row.speedup.low is None:
            said = f"{this} ran at {ratio(row.speedup.ratio)}x the speed of {other}; {span}, and no verdict."
        else:
            known = explained(row.speedup, row, row.baseline, findings)
            said = f"{this} cannot be told from {other}: it is {known}"
        return said + unsure + idle
    doubts = [UNPAIRED] * (is_unpaired(row) and not row.point.source) + list(caveats(row, row.baseline))
    doubt = f" But {', and '.join(doubts)}." * bool(doubts) + phrases.emulated(row)
    held, cause = phrases.held(row), phrases.cause(row, row.baseline)
    return f"{this} is {row.verdict} than {other}: {speed}.{doubt}{held}{idle}{cause}"


def kernels_moved(row: Row) -> tuple[list[Term], str]:
    """The few that changed most, and what their reader must know."""
    if not (row.baseline and row.speedup and isinstance(found := why(row, row.baseline), Why)):
        return [], ""
    caveat = "These do not account for the measured difference." * (not found.is_telling)
    is_settled = row.verdict in ("faster", "slower")
    moved = [term for term in found.kernels[:_KERNELS] if term.change_ms]
    return moved, caveat if is_settled else "No difference in speed is confirmed, so these may be noise."


def shortened(kernel: str) -> str:
    return kernel if len(kernel) <= 70 else f"{kernel[:67]}..."
