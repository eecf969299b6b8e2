"""Ends a sweep's work at a time on the user's clock, as `stepbench tune --budget` promises."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

_VARIABLE = "STEPBENCH_DEADLINE"
_OVERHEAD_S, _OVERHEAD_SHARE = 10, 0.05
"""Writing the report is taken to need so many seconds, and the jobs between the runs this share."""


class TimeIsUp(BaseException):
    """Like an interrupt, it passes every handler of errors, so the run under way stores nothing."""


def set_in(budget_s: float) -> None:
    """Sets the deadline for this process and all that it starts."""
    os.environ[_VARIABLE] = str(time.time() + budget_s - min(_OVERHEAD_S, budget_s / 4))


def left_for_runs_s(budget_s: float, spent_s: float) -> int:
    """Gives the search a budget of its own that lets it end before the deadline."""
    return max(1, round((1 - _OVERHEAD_SHARE) * budget_s - spent_s - 2 * _OVERHEAD_S))


def seconds_left() -> float | None:
    return float(os.environ[_VARIABLE]) - time.time() if _VARIABLE in os.environ else None


@contextmanager
def enforced() -> Iterator[None]:
    """Raises `TimeIsUp` at the deadline, if there is one, and at once if that has passed."""
    if (left_s := seconds_left()) is not None and left_s <= 0:
        raise TimeIsUp
    signal.signal(signal.SIGALRM, _interrupt)
    signal.setitimer(signal.ITIMER_REAL, left_s or 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _interrupt(number: int, frame: object) -> None:
    raise TimeIsUp
