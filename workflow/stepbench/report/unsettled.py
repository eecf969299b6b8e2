"""Explains a verdict that was not reached: what is known, why, and what may settle it."""

import math
import statistics

from stepbench.analysis import pairing
from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import MOST_REPEATS, Speedup
from stepbench.analysis.stored_results import seconds_of
from stepbench.measure import rounds
from stepbench.report.numbers import duration, time_span

BUSY = 0.1
"""From this share of the cores on, other processes are named as a cause of noise."""
_SPARE = 2
"""The rounds that the present spread calls for are enough only half of the time."""


def what_settles(speedup: Speedup) -> str:
    if speedup.more_repeats is None:
        return "needs 2 runs or more of each"
    if speedup.more_repeats >= MOST_REPEATS:
        return f"needs over {MOST_REPEATS:,} more rounds"
    return f"about {speedup.more_repeats} more round{'s' if speedup.more_repeats > 1 else ''} may settle it"


def known(speedup: Speedup) -> str:
    """Puts an interval in words, as in "between 1% slower and 4% faster"."""
    assert speedup.low is not None and speedup.high is not None
    return f"between {_change(speedup.low)} and {_change(speedup.high)}"


def explained(speedup: Speedup, row: Row, other: Row, findings: Findings) -> str:
    """Says why a speed-up is inconclusive, and what may settle it."""
    return f"{cause(speedup, row, other)}. {next_step(speedup, row, other, findings)}"


def next_step(speedup: Speedup, row: Row, other: Row, findings: Findings) -> str:
    wider = math.ceil(100 * min(1, max(1 - (speedup.low or 0), (speedup.high or 0) - 1)))
    # A gate's tolerance is not for the author of a change to widen.
    may_be_coarser = wider <= 10 and not findings.experiment.fails_on_slower
    coarser = f" With `resolution={wider}%` it is `same`." if may_be_coarser else ""
    if row.has_too_few_digits_beside(other):
        return f"Make the script print more digits.{coarser}"
    if speedup.is_as_sure_as_it_gets:
        return f"`leave_out` takes that work out of the verdict.{coarser}"
    return f"{cure(speedup, row, other, findings)}.{coarser}"


def _change(ratio: float) -> str:
    share = abs(ratio - 1)
    if ratio >= 2:
        return f"{f'{ratio:.1f}' if ratio < 1000 else 'over 1,000'} times as fast"
    return f"{share:.{int(share < 0.01)}%} {'faster' if ratio >= 1 else 'slower'}"


def cause(speedup: Speedup, row: Row, other: Row) -> str:
    if row.has_too_few_digits_beside(other):
        return "Its script prints too few digits, which no further round cures"
    if speedup.is_as_sure_as_it_gets:
        return "Its rare work, such as evaluation, was measured in one launch, which no further round cures"
    if (share := row.others_share or 0) >= BUSY:
        return f"Other processes took {share:.0%} of the cores"
    if not speedup.rounds:
        return "Its runs vary too much"
    spread = statistics.stdev(map(math.log, pairing.ratios(row, other)))
    return f"The ratio varies by {spread:.1%} from round to round"


def cure(speedup: Speedup, row: Row, other: Row, findings: Findings) -> str:
    if speedup.is_open or (row.race and speedup.more_repeats is None):
        misses = (each for side in (row, other) if side.race for each in side.race.finishes.values())
        if any(each.can_still_reach for each in misses):
            return "Some runs were stopped before they got there, so give a longer `length` (--length)"
        return "Some runs never got there, so give an easier `target` or more seeds"
    settles, more, plan = what_settles(speedup), speedup.more_repeats or 0, findings.plan
    if not 0 < more < MOST_REPEATS:
        return f"It {settles}"
    if not row.stopping_rule.is_auto:
        return f"{settles.capitalize()}: raise `repeats`{' (--seeds)' if row.race else ''}, or make it `auto`"
    if row.stopping_rule.goes_on:
        takes = time_span(more * sum(seconds_of(each.results[-1]) for each in (row, other)))
        again = "run the same command again, which adds to the rounds so far"
        return f"{settles.capitalize()}, in about {takes}: {again}"
    own = [each for each in plan.comparisons if each.experiment == findings.experiment.name]
    comparison = next(each for each in own if row.point.id in each.points)
    rows = [each for each in findings.rows if each.point.id in comparison.points]
    going_on = {row, other} | {each for each in rows if each.verdict in ("inconclusive", "baseline")}
    round_s = sum(seconds_of(each.results[-1]) for each in going_on)
    spent_s = rounds.spent_s(plan, comparison, rows)
    advice = f"{settles}: `--config budget={duration(len(own) * (spent_s + (_SPARE * more + 1) * round_s))}`"
    if not (most := rounds.most_rounds(plan, comparison, rows)):
        return f"The budget ended; {advice}"
    if speedup.rounds >= most and row.stopping_rule.budget_s is None:
        return f"Without a `budget` it stops after {speedup.rounds} rounds; {advice}"
    return advice.capitalize()
