"""Checks a point's turns against its undisturbed running.

Timers and I/O go on while a process is stopped, and caches go cold. Either may bend the time of a turn.
"""

import statistics

from stepbench.records import Result

_TOLERANCES = {1500: 1.1, 300: 1.3}
"""Gives the tolerated ratio, by the milliseconds that the shared steps take. Fewer show only noise."""


def bend(undisturbed: list[Result], in_turns: Result) -> float | None:
    """Gives how much longer the same steps took in turns, as a ratio, if that is more than is tolerated.

    A machine's speed also wanders. So each further run alone counts, and may clear the turns again.
    """
    pairs = [pair for alone in undisturbed if (pair := _times_ms(alone, in_turns))[0]]
    for least_ms, tolerance in _TOLERANCES.items():
        if ratios := [after_ms / before_ms for before_ms, after_ms in pairs if before_ms >= least_ms]:
            ratio = statistics.median(ratios)
            return None if 1 / tolerance < ratio < tolerance else ratio
    return None


def _times_ms(alone: Result, in_turns: Result) -> tuple[float, float]:
    """Gives each run's time for the steps that both have timed."""
    before, after = (each.ranks[0].steps if each.ranks else None for each in (alone, in_turns))
    if not (before and after):
        return 0, 0
    shared = range(max(before.warmup, after.warmup), min(len(before.step_ms), len(after.step_ms)))
    places = [place for place in shared if not (after.disturbed and after.disturbed[place])]
    return sum(before.step_ms[each] for each in places), sum(after.step_ms[each] for each in places)
