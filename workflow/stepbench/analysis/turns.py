"""Checks a point's turns against its undisturbed running.

Timers and I/O go on while a process is stopped, and caches go cold. Either may bend the time of a turn.
"""

from stepbench.records import Result

_LONG_MS, _SHORT_MS = 1500, 300
"""The two runs must share steps that take this long. Fewer would show only noise."""
_TOLERANCES = {_LONG_MS: 1.1, _SHORT_MS: 1.3}


def bend(alone: Result, in_turns: Result) -> float | None:
    """Gives how much longer the same steps took in turns, as a ratio, if that is more than is tolerated."""
    before, after = alone.ranks[0].steps, in_turns.ranks[0].steps
    if not (before and after):
        return None
    shared = range(max(before.warmup, after.warmup), min(len(before.step_ms), len(after.step_ms)))
    places = [place for place in shared if not (after.disturbed and after.disturbed[place])]
    alone_ms, in_turns_ms = (sum(steps.step_ms[place] for place in places) for steps in (before, after))
    for least_ms, tolerance in _TOLERANCES.items():
        if alone_ms >= least_ms:
            return None if 1 / tolerance < in_turns_ms / alone_ms < tolerance else in_turns_ms / alone_ms
    return None
