"""Checks a point's turns against its undisturbed running.

Timers and I/O go on while a process is stopped, and caches go cold. Either may change the time of a turn.
"""

import statistics
from dataclasses import dataclass

from stepbench.records import Result

_TOLERANCES = {1500: 1.1, 300: 1.3}
"""Gives the tolerated ratio, by the milliseconds that the shared steps take. Fewer show only noise."""
_MOST_WANDER = 1.25


@dataclass(frozen=True)
class TurnCheck:
    slow_down: float | None
    """Gives how much longer the first run in turns took than the runs alone, where they part."""
    sound_runs: int
    """Counts the runs that can go on counting."""
    drops_turns: bool
    """The turns are off, and a run alone can stand in for them."""

    @classmethod
    def of(cls, runs: list[Result], pilot: Result | None) -> "TurnCheck":
        in_turns = [each for each in runs if _was_in_turns(each)]
        alone = [each for each in runs if each.figures and not _was_in_turns(each)]
        first = next((each for each in in_turns if each.figures), None)
        undisturbed = [pilot, *alone] if pilot and pilot.figures else alone
        if not (first and (found := slow_down(undisturbed, first))):
            return cls(None, len(runs), drops_turns=False)
        return cls(found, len(runs) - len(in_turns), drops_turns=bool(alone))

    def keeps(self, run: Result) -> bool:
        return not (self.drops_turns and _was_in_turns(run))


def _was_in_turns(result: Result) -> bool:
    return bool(result.round and result.round.in_turns)


def slow_down(undisturbed: list[Result], in_turns: Result) -> float | None:
    """Gives how much longer the same steps took in turns, as a ratio, if that is more than is tolerated.

    A machine's speed also wanders. So each further run alone counts, and may clear the turns again.
    """
    pairs = [pair for alone in undisturbed if (pair := _times_ms(alone, in_turns))[0]]
    for least_ms, tolerance in _TOLERANCES.items():
        if ratios := [after_ms / before_ms for before_ms, after_ms in pairs if before_ms >= least_ms]:
            ratio, tolerance = statistics.median(ratios), max(tolerance, _wander(undisturbed[0]))
            is_among_them = min(ratios) < 1 < max(ratios)
            return None if is_among_them or 1 / tolerance < ratio < tolerance else ratio
    return None


def _wander(alone: Result) -> float:
    """Gives the factor by which the thirds of an undisturbed run differ, as the machine may make them."""
    steps = alone.ranks[0].steps if alone.ranks else None
    times = steps.step_ms[steps.warmup :] if steps else []
    if not (third := len(times) // 3):
        return 1
    levels = [statistics.median(times[place * third :][:third]) for place in range(3)]
    return min(_MOST_WANDER, max(levels) / min(levels))


def _times_ms(alone: Result, in_turns: Result) -> tuple[float, float]:
    """Gives each run's time for the steps that both have timed."""
    before, after = (each.ranks[0].steps if each.ranks else None for each in (alone, in_turns))
    if not (before and after):
        return 0, 0
    shared = range(max(before.warmup, after.warmup), min(len(before.step_ms), len(after.step_ms)))
    places = [place for place in shared if not (after.disturbed and after.disturbed[place])]
    return sum(before.step_ms[each] for each in places), sum(after.step_ms[each] for each in places)
