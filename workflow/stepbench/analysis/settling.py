"""Tells whether the readings of one run had settled. They are rates, after `warmup_steps`."""

import itertools
import math
import statistics

LEAST_CHANGE = 0.05
"""A trend must change the rate by this much from the first third of the readings to the last."""
LEAST_LATE_CHANGE = 0.01
"""A trend must also change it by this much from the second third to the last."""
_STANDARD_ERRORS = 3
_LEAST_FOR_NOISE = 9
_CHANGE_OF_FEW = 2.7
"""Few readings must change by this over their number: the fewer, the likelier that noise lines them up."""
_CHANGE_OF_TWO = 0.4
_OUTLIER = 0.1


def trend(rates: list[float]) -> int:
    """Gives 1 if the rates still rise at the end, -1 if they still fall, and else 0."""
    logs = [math.log(rate) for rate in rates]
    if len(logs) < 3:
        change = logs[-1] - logs[0] if logs else 0
        return (change > _CHANGE_OF_TWO) - (change < -_CHANGE_OF_TWO)
    third = len(logs) // 3
    first, middle, last = map(statistics.median, (logs[:third], logs[third:-third], logs[-third:]))
    sign = 1 if last > first else -1
    if len(logs) < _LEAST_FOR_NOISE:
        rises = [sign * (after - before) for before, after in itertools.pairwise(logs)]
        is_steep = sum(rises) > _CHANGE_OF_FEW / len(logs) and min(rises) > LEAST_LATE_CHANGE
        return sign if is_steep and sign * (last - middle) > LEAST_CHANGE else 0
    error = 1.25 * _noise(logs[third:]) * math.sqrt(2 / third)
    is_late = sign * (last - middle) > max(LEAST_LATE_CHANGE, _STANDARD_ERRORS * error)
    return sign if is_late and abs(last - first) > LEAST_CHANGE else 0


def warm_up(rates: list[float]) -> int:
    """Counts the first readings that are unlike the second half."""
    if len(rates) < 3:
        return 0
    late = [math.log(rate) for rate in rates[len(rates) // 2 :]]
    level = statistics.median(late)
    limit = max(_OUTLIER, _STANDARD_ERRORS * statistics.stdev(late))
    early = rates[: len(rates) // 2]
    return sum(1 for _ in itertools.takewhile(lambda rate: abs(math.log(rate) - level) > limit, early))


def _noise(logs: list[float]) -> float:
    """Estimates a reading's standard deviation by the median second difference, which ignores a trend."""
    bends = [abs(a - 2 * b + c) for a, b, c in zip(logs, logs[1:], logs[2:], strict=False)]
    return 1.4826 * statistics.median(bends) / math.sqrt(6)
