"""Which runs of two points are set against each other, and which point is the best."""

from stepbench.analysis.row import Row
from stepbench.analysis.statistics import (
    ALPHA,
    ALPHA_OF_A_LOOK,
    LOOKS,
    Speedup,
    Standard,
    last_look,
    paired,
    speedup,
)

LEAST_ROUNDS = LOOKS[0]


def ratios(row: Row, other: Row) -> list[float]:
    """One for each round that both ran in. A point that was picked as the best counts only from then on."""
    shared = [
        (round, rate / other.rounds[key][1])
        for key, (round, rate) in row.rounds.items()
        if key in other.rounds
    ]
    fresh = [ratio for round, ratio in shared if round.confirms == row.point.id]
    return fresh if len(fresh) >= LEAST_ROUNDS else [ratio for _, ratio in shared]


def is_confirmed(row: Row, baseline: Row) -> bool:
    fresh = (key for key, (round, _) in row.rounds.items() if round.confirms == row.point.id)
    return sum(key in baseline.rounds for key in fresh) >= LEAST_ROUNDS


def compare(row: Row, other: Row, rivals: int = 1, at_last_look: bool = False) -> Speedup:
    """Paired where the two shared enough rounds. `rivals` counts the points that are set against `other`."""
    effort, found = row.effort, ratios(row, other)
    if not (row.rounds or other.rounds):
        return row.speedup_over(other)
    standard = Standard(
        effort.resolution,
        ALPHA_OF_A_LOOK if effort.is_auto else ALPHA,
        1 if is_confirmed(row, other) else rivals,
        row.rounding + other.rounding,
    )
    if len(found) >= LEAST_ROUNDS:
        return paired(found[: last_look(len(found)) if at_last_look else None], standard)
    return (
        paired(found, standard)
        if 1 < len(found) == len(row.rates)
        else speedup(row.rates, other.rates, standard)
    )


def best(speedups: dict[Row, Speedup], baseline: Row) -> Row | None:
    """Of those that are faster. One that fresh rounds confirmed stays, unless another is clearly ahead."""
    faster = sorted(
        (row for row in speedups if speedups[row].verdict == "faster"), key=lambda row: -speedups[row].ratio
    )
    kept = (
        row for row in faster if is_confirmed(row, baseline) and _overlap(speedups[faster[0]], speedups[row])
    )
    return next(kept, faster[0] if faster else None)


def may_be_luck(row: Row, speedups: dict[Row, Speedup]) -> bool:
    """Whether it owes its lead to being picked from several, whose intervals reach its own."""
    return any(other is not row and _overlap(speedups[row], speedups[other]) for other in speedups)


def _overlap(ahead: Speedup, behind: Speedup) -> bool:
    return ahead.low is None or behind.high is None or behind.high >= ahead.low
