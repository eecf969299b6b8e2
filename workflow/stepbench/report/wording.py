"""Figures and verdicts in words, for the page and the terminal."""

import math
import statistics
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from stepbench.analysis import pairing
from stepbench.analysis.row import Row
from stepbench.analysis.scaling import Series, scaling_series
from stepbench.analysis.statistics import MOST_REPEATS, Speedup
from stepbench.analysis.summary import Findings, Gain
from stepbench.analysis.why import Why, why
from stepbench.measure.rounds import seconds_of
from stepbench.report.numbers import duration, number, ratio, signed

_SENTENCES_PER_KIND = 4
BUSY = 0.1
"""From this share of the cores on, other processes are named as a cause of noise."""

Item = TypeVar("Item")


def interval(speedup: Speedup | None) -> str:
    if speedup is None:
        return ""
    if speedup.low is None or speedup.high is None:
        return "none from one run"
    return f"{ratio(speedup.low)} to {ratio(speedup.high)}"


def what_settles(speedup: Speedup) -> str:
    """For an inconclusive one."""
    if speedup.more_repeats is None:
        return "needs 2 runs or more of each"
    if speedup.more_repeats >= MOST_REPEATS:
        return f"over {MOST_REPEATS:,} more rounds would settle it"
    return f"about {speedup.more_repeats} more round{'s' * (speedup.more_repeats > 1)} would settle it"


def known(speedup: Speedup) -> str:
    """As in "between 1% slower and 4% faster"."""
    assert speedup.low is not None and speedup.high is not None
    return f"between {_change(speedup.low)} and {_change(speedup.high)}"


def brief(speedup: Speedup) -> str:
    return f"{speedup.verdict}, {ratio(speedup.ratio)}x ({interval(speedup)})"


def how_measured(findings: Findings) -> str:
    rounds = {round.id: round for row in findings.rows if row.speedup for round, _ in row.rounds.values()}
    if not rounds:
        return ""
    ways = Counter(
        "in turns, a few steps at a time"
        if round.in_turns
        else f"one after the other{f', since {round.why_not}' * bool(round.why_not)}"
        for round in rounds.values()
    )
    said = "; ".join(f"{count} round{'s' * (count > 1)} ran {way}" for way, count in ways.items())
    effort, shares = findings.experiment.effort, [row.others_share or 0 for row in findings.rows if row.rates]
    share = statistics.fmean(shares)
    busy = f" Other processes took {share:.0%} of the cores." * (share >= BUSY)
    idle = " `budget` does not act, since `repeats` is a number." * (
        effort.budget_s is not None and not effort.is_auto
    )
    return f"{said}.{busy}{idle}"


def _change(ratio: float) -> str:
    share = abs(ratio - 1)
    if ratio >= 2:
        return f"{f'{ratio:.1f}' if ratio < 1000 else 'over 1,000'} times as fast"
    return f"{share:.{int(share < 0.01)}%} {'faster' if ratio >= 1 else 'slower'}"


def _unsettled(row: Row, rows: list[Row]) -> str:
    """Why the rounds were not enough, and what would be."""
    assert row.speedup and row.baseline
    if (share := row.others_share or 0) >= BUSY:
        why = f"Other processes took {share:.0%} of the cores"
    elif row.speedup.rounds:
        spread = statistics.stdev(map(math.log, pairing.ratios(row, row.baseline)))
        why = f"The ratio varies by {spread:.1%} from round to round"
    else:
        why = "Its runs vary too much"
    cure, more = what_settles(row.speedup), row.speedup.more_repeats or 0
    if 0 < more < MOST_REPEATS and row.effort.is_auto:
        open_ones = {
            each for one in rows if one.verdict == "inconclusive" for each in (one, one.baseline) if each
        }
        round_s = sum(seconds_of(each.results[-1]) for each in open_ones)
        spent_s = sum(seconds_of(result) for each in rows for result in each.results)
        cure += f": `--config budget={duration(spent_s + (more + 1) * round_s)}`"
    elif 0 < more < MOST_REPEATS:
        cure += ": raise `repeats`, or make it `auto`"
    wider = math.ceil(100 * max(1 - (row.speedup.low or 0), (row.speedup.high or 0) - 1))
    return f"{why}; {cure}{f'. With `resolution={wider}%` it is `same`' * (wider <= 10)}."


def conclusions(comparison: Findings) -> list[str]:
    rows = comparison.rows
    wrong = [f"Do not use '{row.label}': {_wrong(row)}." for row in rows if row.is_wrong]
    best = [f"Recommended: {_sentence(row, rows)}{_leak(row)}" for row in rows if row.recommended]
    judged = [row for row in rows if row.speedup and not row.is_wrong and not row.recommended]
    judged.sort(key=lambda row: (row.verdict != "faster", row.verdict == "inconclusive", -_gain(row)))
    compared = [each for row in rows if row.speedup for each in (row, row.baseline)]
    alone = [row for row in rows if row.status == "ok" and row not in compared and not row.is_wrong]
    figures = _first_few(alone, _figure)
    if len({row.member.group for row in alone}) > 1 and comparison.experiment.layout != "imports":
        figures.append("These points do unlike work, so they get no verdict.")
    gains = [
        gain for gain in comparison.gains if gain.speedup and gain.without_it is not gain.with_it.baseline
    ]
    return [
        *_first_few(wrong, str),
        *_first_few(best, str),
        *_first_few(judged, lambda row: _sentence(row, rows)),
        *_first_few(gains, _worth),
        *figures,
        *_first_few(scaling_series(rows), _scaling),
    ] or ["No point has a usable run."]


def _leak(row: Row) -> str:
    return f" But {row.leak}." if row.leak else ""


def _wrong(row: Row) -> str:
    assert row.parity
    verb = "did not hold" if row.parity.state == "fail" else "could not be checked"
    return f"its mathematics {verb} ({row.parity.detail})"


def _figure(row: Row) -> str:
    if row.objection:
        return f"'{row.label}' gets no verdict: {row.objection.why}."
    if row.samples_per_s:
        return f"'{row.label}' ran at {number(row.samples_per_s)} samples/s."
    if row.step_ms:
        return f"'{row.label}' took {number(row.step_ms)} ms per step."
    return f"'{row.label}' gives no throughput{', only a profile' * bool(row.profiles)}."


def _worth(gain: Gain) -> str:
    assert gain.speedup
    where = "On top of the rung below" if gain.pair.kind == "rung" else "With all other switches on"
    cell = f" (in '{gain.with_it.label}')" if gain.pair.kind == "left_out" else ""
    doubt = "; a point's parity is not `pass`" * (gain.with_it.is_wrong or gain.without_it.is_wrong)
    figure = f"{ratio(gain.speedup.ratio)}x ({interval(gain.speedup)})"
    return f"{where}{cell}, {gain.pair.change} gives {figure}: {gain.speedup.verdict}{doubt}."


def _scaling(series: Series) -> str:
    few, most = series.rows[0], series.rows[-1]
    return f"'{most.label}' reaches {most.scaling_efficiency:.0%} of ideal scaling from '{few.label}'."


def _first_few(items: list[Item], sentence: Callable[[Item], str]) -> list[str]:
    rest = len(items) - _SENTENCES_PER_KIND
    return [*map(sentence, items[:_SENTENCES_PER_KIND]), *[f"The table has {rest} more."] * (rest > 0)]


def _gain(row: Row) -> float:
    return row.speedup.ratio if row.speedup else 0


def _sentence(row: Row, rows: list[Row]) -> str:
    assert row.speedup and row.baseline
    this, other = f"'{row.label}'", f"'{row.baseline.label}'"
    span = f"95% interval {interval(row.speedup)}" if row.speedup.low else "one run gives no interval"
    figure = f"{ratio(row.speedup.ratio)}x its speed ({span})"
    if row.verdict == "same":
        return f"{this} is as fast as {other}, within {100 * row.speedup.resolution:g}% ({span})."
    if row.verdict == "inconclusive":
        if row.speedup.low is None:
            return f"{this} ran at {ratio(row.speedup.ratio)}x the speed of {other}; {span}, and no verdict."
        return f"{this} cannot be told from {other}: it is {known(row.speedup)}. {_unsettled(row, rows)}"
    return f"{this} is {row.verdict} than {other}: {figure}.{_held(row)}{_cause(row, row.baseline)}"


def _held(row: Row) -> str:
    if row.awaits_parity:
        return " Its parity pass has not run yet."
    if not row.parity:
        return ""
    if row.parity.state == "not checked":
        return f" Its mathematics was not checked: {row.parity.detail}."
    return " The mathematics held" + (
        "." if row.parity_against in (None, row.baseline) else " between its switches."
    )


def _cause(row: Row, baseline: Row) -> str:
    found = why(row, baseline)
    if not isinstance(found, Why) or not found.is_telling:
        return ""
    total = found.total.change_ms
    term = max(found.categories, key=lambda term: term.change_ms * total)
    if term.change_ms * total <= 0:
        return ""
    return (
        f" Per step that is {signed(total)} ms; in the profile, {term.name} is {signed(term.change_ms)} ms."
    )
