"""Puts figures and verdicts in words, for the page and the terminal."""

import re
import statistics

from stepbench.analysis import costs, units
from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.judgement.notes import UNPAIRED, is_unpaired
from stepbench.analysis.profile_diff import Change
from stepbench.analysis.row import Row, varying_settings
from stepbench.analysis.scaling import Series, scaling_series
from stepbench.analysis.scripts import caveats
from stepbench.analysis.why import Why, why
from stepbench.forwarding.titles import BASELINE
from stepbench.report import advising, devices, phrases, racing, searching, whole_run
from stepbench.report.numbers import number, ratio
from stepbench.report.phrases import first_few, interval
from stepbench.report.unsettled import BUSY, explained, known

_NAMES, _KERNELS = 8, 6
_RACE = "If the change is meant to alter the mathematics, `stepbench race` or a `target` can judge it."


def how_measured(findings: Findings) -> str:
    rounds = {round.id: round for row in findings.rows if row.speedup for round, _ in row.rounds.values()}
    if not rounds:
        return ""
    in_turns = sum(round.in_turns for round in rounds.values())
    given = (round.why_not for row in findings.rows for round, _ in row.rounds.values())
    reasons = {re.sub("^'.*' ", "", why): why for why in given}.values()  # one point stands for the others
    since = f", since {' and '.join(filter(None, reasons))}" if any(reasons) else ""
    for row in findings.rows:  # The stored reason knows a point only by its letter.
        since = since.replace(f"'{row.member.label}'", f"'{row.label}'")
    ways = {
        "in turns, a few steps at a time": in_turns,
        f"one after the other{since}": len(rounds) - in_turns,
    }
    said = "; ".join(
        f"{count} round{'s' if count > 1 else ''} ran {way}" for way, count in ways.items() if count
    )
    stopping_rule, shares = (
        findings.experiment.stopping_rule,
        [row.others_share or 0 for row in findings.rows if row.rates],
    )
    share = statistics.fmean(shares)
    busy = f" Other processes took {share:.0%} of the cores." if share >= BUSY else ""
    idle = (
        " `budget` does not act, since `repeats` is a number."
        if stopping_rule.budget_s is not None and not stopping_rule.is_auto
        else ""
    )
    return f"{said}.{busy}{idle}"


def remarks(findings: Findings) -> list[str]:
    """Says what holds for a whole experiment, each thing once."""
    counted = phrases.labels_by_text(
        {row: row.samples.how for row in findings.rows if row.samples and units.of(row) != "tokens"}
    )
    whose = {how: f" of {labels}" if len(counted) > 1 else "" for how, labels in counted.items()}
    said = [f"Samples{whose[how]} are counted as {how}." for how in list(counted)[:_NAMES]]
    if not findings.experiment.target and any(units.of(row) == "tokens" for row in findings.rows):
        said.append("Tokens are counted as the ids that go into the model, less any that its mask hides.")
    if "command" in varying_settings(findings.rows):
        untitled = (row for row in findings.rows[:_NAMES] if not row.member.title)
        counted_rows = (row for row in untitled if row.point.argv and row.program.has_worker)
        said = [f"'{row.label}' is `{row.program.command_line()}`." for row in counted_rows] + said
    said += commits(findings.rows)
    searched = searching.remarks(findings) if findings.searches else ()
    shown = findings.main_rows[: 2 if findings.searches else _NAMES]
    if findings.experiment.target:
        return [*racing.remarks(findings), *said, *devices.used(findings.rows)]
    said += [text for row in shown for text in whole_run.remarks(row)]
    return [*searched, *filter(None, [how_measured(findings)]), *said, *devices.used(findings.rows)]


def commits(rows: list[Row]) -> list[str]:
    """Gives the hashes behind names such as HEAD, which later stand for other commits."""
    hashes = {}
    for row in rows[:_NAMES]:
        name, checkout = row.point.ours("commit"), row.point.checkout
        if checkout and not checkout.commit.startswith(name):
            hashes[name] = checkout.commit[:10]
    said = ", and ".join(f"{name} was {commit}" for name, commit in hashes.items())
    return [f"The commit {said}."] if said else []


def conclusions(comparison: Findings) -> list[str]:
    if comparison.experiment.target:
        return devices.idle_gpus(comparison.rows) + racing.conclusions(comparison)
    said = searching.conclusions(comparison) if comparison.searches else _of_listed_points(comparison)
    return devices.idle_gpus(comparison.rows) + said + advising.next_steps(comparison)


def _of_listed_points(comparison: Findings) -> list[str]:
    rows = comparison.rows
    recommended = [each.row for each in comparison.conclusions if each.row and each.kind == "recommended"]
    best = [f"Recommended: {_sentence(row, comparison)}{_leak(row)}" for row in recommended]
    return [
        *first_few([row for row in rows if row.is_wrong], do_not_use),
        *([_RACE] if any(row.parity and row.parity.state == "fail" for row in rows) else []),
        *first_few(best, str),
        *first_few(comparison.ranked, lambda row: _sentence(row, comparison) + _leak(row)),
        *first_few(_without_a_rival(rows), figure),
        *across_points(comparison),
    ] or ["No point has a usable run."]


def across_points(comparison: Findings) -> list[str]:
    """Says what is about several points at once: a ladder's gains, scaling and costs."""
    rows = comparison.rows
    gains = [
        gain for gain in comparison.gains if gain.speedup and gain.without_it is not gain.with_it.baseline
    ]
    said = first_few(gains, lambda gain: _worth(gain, comparison))
    groups = {row.member.group for row in _without_a_rival(rows)}
    if len(groups) > 1 and comparison.experiment.layout != "imports":
        said.append("These points do unlike work, so they get no verdict.")
    return said + first_few(scaling_series(rows), _scaling) + first_few(costs.cheapest(rows), phrases.cost)


def _without_a_rival(rows: list[Row]) -> list[Row]:
    compared = {each for row in rows if row.speedup for each in (row, row.baseline)}
    return [row for row in rows if row.status == "ok" and row not in compared and not row.is_wrong]


def _leak(row: Row) -> str:
    return f" But {row.leak}." if row.leak else ""


def do_not_use(row: Row) -> str:
    assert row.parity
    verb = "did not hold" if row.parity.state == "fail" else "could not be checked"
    return f"Do not use '{row.label}': its mathematics {verb} ({row.parity.detail})."


def figure(row: Row) -> str:
    if row.objection:
        return f"'{row.label}' gets no verdict: {row.objection.why}."
    if row.samples_per_s:
        unit = units.of_all([row])
        return f"'{row.label}' ran at {number(row.rate(unit))} {unit}/s."
    if row.step_ms:
        return f"'{row.label}' took {number(row.step_ms)} ms per step."
    return f"'{row.label}' gives no throughput{', only a profile' if row.profiles else ''}."


def _worth(gain: Gain, findings: Findings) -> str:
    assert gain.speedup
    where = "On top of the rung below" if gain.pair.kind == "rung" else "With all other switches on"
    cell = f" (in '{gain.with_it.label}')" if gain.pair.kind == "left_out" else ""
    doubt = "; a point's parity is not `pass`" if gain.with_it.is_wrong or gain.without_it.is_wrong else ""
    worth = f"{ratio(gain.speedup.ratio)}x ({interval(gain.speedup)})"
    said = f"{where}{cell}, {gain.pair.change} gives {worth}: {gain.speedup.verdict}{doubt}."
    if gain.speedup.verdict == "inconclusive" and gain.speedup.low:
        why_open = explained(gain.speedup, gain.with_it, gain.without_it, findings)
        said += f" It is {known(gain.speedup)}. {why_open}"
    return said


def _scaling(series: Series) -> str:
    few, most = series.rows[0], series.rows[-1]
    return f"'{most.label}' reaches {most.scaling_efficiency:.0%} of ideal scaling from '{few.label}'."


def speed(row: Row) -> str:
    """Gives the verdict on a point's speed as one sentence."""
    assert row.speedup and row.baseline
    this = f"'{row.label}'"
    other = "the baseline" if row.baseline.label == BASELINE else f"'{row.baseline.label}'"
    times, span = f"{ratio(row.speedup.ratio)}x", f"95% interval {interval(row.speedup)}"
    if row.speedup.low is None:
        return f"{this} ran at {times} the speed of {other}; one run gives no interval, and no verdict."
    if row.verdict == "same":
        return f"{this} is as fast as {other}, within {100 * row.speedup.resolution:g}% ({span})."
    if row.verdict == "inconclusive":
        return f"{this} cannot be told from {other}: it is {known(row.speedup)}."
    if row.verdict == "faster":
        unverified = ", unverified" if row.parity and row.parity.is_unverified else ""
        return f"{this} is {times} faster than {other}{unverified} ({span})."
    return f"{this} is slower than {other}, at {times} its speed ({span})."


def explanation(row: Row) -> str:
    """Says what acted, what changed in a step, and what that means for a run. It starts with a blank."""
    assert row.baseline
    idle = "".join(
        f" No effect of `{name}` was seen: {seen.seen}."
        for name, seen in row.changes_seen.items()
        if seen.state == "no_effect"
    )
    if row.verdict not in ("faster", "slower"):
        return idle
    cause = whole_run.cause(row, row.baseline) or phrases.cause(row, row.baseline)
    return f"{whole_run.unit(row, row.baseline)}{idle}{cause}{whole_run.forecast(row, row.baseline)}"


def _sentence(row: Row, findings: Findings) -> str:
    assert row.speedup and row.baseline
    said = speed(row)
    if row.verdict in ("faster", "slower"):
        doubts = [UNPAIRED] if is_unpaired(row) and not row.point.source else []
        if doubts := [*doubts, *caveats(row, row.baseline)]:
            said += f" But {', and '.join(doubts)}."
        return said + phrases.emulated(row) + phrases.held(row) + explanation(row)
    if row.verdict == "inconclusive" and row.speedup.low is not None:
        said += f" {explained(row.speedup, row, row.baseline, findings)}"
    is_attached = row.program.has_worker and row.program.starts_own_ranks
    if is_attached and row.parity and row.parity.state == "not checked":
        said += phrases.held(row)
    return said + phrases.emulated(row) + explanation(row)


def kernels_moved(row: Row) -> tuple[list[Change], str]:
    """Gives the few kernels that changed most, and what their reader must know."""
    if not (row.baseline and row.speedup and isinstance(found := why(row, row.baseline), Why)):
        return [], ""
    caveat = "These do not account for the measured difference." if not found.is_telling else ""
    is_settled = row.verdict in ("faster", "slower")
    moved = [term for term in found.kernels[:_KERNELS] if term.change_ms]
    return moved, caveat if is_settled else "No difference in speed is confirmed, so these may be noise."
