"""Finds the lines to blame in a set of sampled stacks."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from stepbench.worker.diagnosis.protocol import Line, Sample

Calls = tuple[Line, ...]
"""Lists the user's lines on a stack, from the outermost call on."""
Times = Mapping[Calls, float]


def times_of(samples: Iterable[Sample], scale: float = 1) -> dict[Calls, float]:
    times: dict[Calls, float] = defaultdict(float)
    for sample in samples:
        times[tuple(sample.lines)] += scale * sample.ms
    return dict(times)


def main_line(times: Times, usual: Collection[Line] = ()) -> Line | None:
    """Follows the calls that hold over half of the time, and gives the deepest.

    If lines are given as `usual`, it stops at the first that is not among them: the call of a chore.
    """
    half, calls = sum(times.values()) / 2, Calls()
    while heavy := [each for each, below in _callees(times, calls).items() if sum(below.values()) > half]:
        calls = heavy[0]
        if usual and calls[-1] not in usual:
            break
    return calls[-1] if calls else None


def hot_spots(times: Times, least: float, calls: Calls = ()) -> dict[Calls, list[Calls]]:
    """Gives the deepest calls that take `least` or more, each with the stacks that it stands for.

    A function whose time is spread over many lines is charged to the line that calls it.
    """
    found: dict[Calls, list[Calls]] = {}
    for callee, below in _callees(times, calls).items():
        if sum(below.values()) >= least:
            found |= hot_spots(below, least, callee)
    taken = {stack for stacks in found.values() for stack in stacks}
    rest = [stack for stack in times if stack not in taken]
    if calls and sum(times[stack] for stack in rest) >= least:
        found[calls] = rest
    return found


def _callees(times: Times, calls: Calls) -> dict[Calls, dict[Calls, float]]:
    found: dict[Calls, dict[Calls, float]] = defaultdict(dict)
    for stack, ms in times.items():
        if len(stack) > len(calls) and stack[: len(calls)] == calls:
            found[stack[: len(calls) + 1]][stack] = ms
    return found
