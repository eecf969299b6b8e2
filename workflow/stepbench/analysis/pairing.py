"""Decides which runs of two points are set against each other, and which point is the best."""

import math
from dataclasses import replace

from stepbench.analysis import units
from stepbench.analysis.race.results import SeedPair, seed_pairs, speedup_of
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import (
    ALPHA,
    ALPHA_OF_A_LOOK,
    ALPHA_OF_A_SECOND_LOOK,
    LOOKS,
    Speedup,
    TestConfig,
    last_look,
    paired,
    speedup,
    unbroken,
)

LEAST_ROUNDS = LOOKS[0]


def ratios(row: Row, other: Row, fresh: bool = False) -> list[float]:
    """Gives the throughput ratio of each shared round; with `fresh`, only since it was picked as the best."""
    if row.race and other.race:
        return [pair.ratio for pair in _seed_pairs(row, other, fresh)]
    found, unit = [], units.shared(row, other)
    for key, (round, ours) in row.rounds.items():
        if key in other.rounds and (not fresh or round.confirms == row.point.id):
            its_round, theirs = other.rounds[key]
            if (rate := ours.rate(unit)) and (other_rate := theirs.rate(unit)):
                found.append((rate / other_rate, round.is_split or its_round.is_split))
    return unbroken(found)


def left_out(row: Row, other: Row) -> int:
    """Counts the shared rounds that are left out because an interrupt split them."""
    return len(row.rounds.keys() & other.rounds.keys()) - len(ratios(row, other))


def is_confirmed(row: Row, baseline: Row) -> bool:
    return len(ratios(row, baseline, fresh=True)) >= LEAST_ROUNDS


def compare(row: Row, other: Row, rivals: int = 1, at_last_look: bool = False) -> Speedup:
    """Gives the speed-up, paired if they shared enough rounds. `rivals` counts the points against `other`."""
    if not (row.race or row.rounds or other.rounds):
        return unpaired(row, other)
    test = TestConfig(row.stopping_rule.resolution, _alpha(row), rivals)
    if not row.race:
        test = replace(test, rounding=row.rounding + other.rounding, doubt=doubt(row, other))

    def over(found: list[float], test: TestConfig, fresh: bool) -> Speedup:
        count = last_look(len(found)) if at_last_look else None
        if row.race:
            return speedup_of(_seed_pairs(row, other, fresh)[:count], test)
        return paired(found[:count], test)

    if len(confirming := ratios(row, other, fresh=True)) >= LEAST_ROUNDS:
        fresh = over(confirming, replace(test, rivals=1), fresh=True)
        # Fresh rounds that the budget cut short would hand the lead to a slower point.
        if at_last_look or fresh.verdict != "inconclusive":
            return replace(fresh, is_fresh=True)
    if len(found := ratios(row, other)) >= LEAST_ROUNDS or row.race:
        return over(found, test, fresh=False)
    if 1 < len(found) == len((other if other.turns.slow_down else row).rates) - left_out(row, other):
        return paired(found, test)
    unit = units.shared(row, other)
    return speedup(row.rates_in(unit), other.rates_in(unit), test)


def _alpha(row: Row) -> float:
    """Gives the level of its interval, which is stricter where its rounds are judged more than once."""
    if row.stopping_rule.is_auto:
        return ALPHA_OF_A_LOOK
    planned = {result.round.repeats for result in row.results if result.round}
    return ALPHA if planned <= {None, row.stopping_rule.repeats} else ALPHA_OF_A_SECOND_LOOK


def _seed_pairs(row: Row, other: Row, fresh: bool) -> list[SeedPair]:
    assert row.race and other.race
    confirming = {run.round.seed for run in row.results if run.round and run.round.confirms == row.point.id}
    pairs = seed_pairs(row.race, other.race)
    return [pair for seed, pair in pairs.items() if not fresh or seed in confirming]


def unpaired(row: Row, other: Row) -> Speedup:
    """Gives the speed-up between points that share no rounds, as those of two sweeps do."""
    unit, rounding = units.shared(row, other), row.rounding + other.rounding
    test = TestConfig(row.stopping_rule.resolution, rounding=rounding, doubt=doubt(row, other))
    return speedup(row.rates_in(unit), other.rates_in(unit), test)


def best(speedups: dict[Row, Speedup], baseline: Row) -> Row | None:
    """Picks the fastest `faster` point. One that fresh rounds confirmed stays unless clearly overtaken."""
    faster = sorted(
        (row for row in speedups if speedups[row].verdict == "faster"), key=lambda row: -speedups[row].ratio
    )
    kept = (
        row for row in faster if is_confirmed(row, baseline) and _overlap(speedups[faster[0]], speedups[row])
    )
    return next(kept, faster[0] if faster else None)


def may_be_luck(row: Row, speedups: dict[Row, Speedup]) -> bool:
    """Says whether it may owe its lead to being picked from several, whose intervals reach its own."""
    return any(other is not row and _overlap(speedups[row], speedups[other]) for other in speedups)


def _overlap(ahead: Speedup, behind: Speedup) -> bool:
    return ahead.low is None or behind.high is None or behind.high >= ahead.low


def doubt(row: Row, other: Row) -> float:
    """Gives the log of the factor by which their ratio may be off, however many rounds are run."""
    return math.hypot(row.doubt, other.doubt) + out_of_sight(row, other) + out_of_sight(other, row)


def out_of_sight(row: Row, other: Row) -> float:
    """Gives the log of what chores add to one point's time, of those that the other may have, unseen."""
    if not (row.survey and other.survey and row.whole_step_ms):
        return 0
    if other.survey.total_steps == other.survey.steps_seen:
        return 0
    late = {chore.kind for chore in row.survey.chores if chore.first_step >= other.survey.steps_seen}
    unseen_ms = sum(ms for kind, ms in row.chores_ms.items() if kind in late and kind not in other.chores_ms)
    return -math.log(1 - unseen_ms / row.whole_step_ms)
