"""Splits the time of each step into the plain step and its chores. Their sum stays as it was measured."""

import bisect
import statistics
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from stepbench.records import ChoreKind
from stepbench.worker.protocol import Step

_COMMON = 0.75
"""What marks over this share of the steps leaves too few to compare with. Only its own calls count then."""
_NEIGHBOURS = 8
"""A chore costs what its step takes beyond so many plain steps on either side."""
_SHORT_PAUSE_MS, _LONG_PAUSE_MS = 20, 250
"""A busy machine also stalls a step. So a short pause counts only where it comes at regular intervals."""


@dataclass
class SplitStep:
    plain_ms: float
    chores_ms: dict[ChoreKind, float] = field(default_factory=dict)


def of_all_ranks(by_rank: Sequence[Sequence[Step]]) -> list[Step]:
    """Gives the first rank's steps with the chores of all, since the others wait while one of them saves."""
    if len(by_rank) == 1:
        return list(by_rank[0])
    return [
        replace(
            steps[0],
            spare_calls=max(each.spare_calls for each in steps),
            evaluation_s=max(each.evaluation_s for each in steps),
            graphs=max(each.graphs for each in steps),
            saves_s=max((each.saves_s for each in steps), key=sum),
        )
        for steps in zip(*by_rank, strict=False)
    ]


def split(
    steps: Sequence[Step], pauses: Collection[int] | None = None, hidden_ms: float = 0
) -> list[SplitStep]:
    """`pauses` has the indexes of the steps whose chore leaves no mark. Without it they are looked for.

    `hidden_ms` is the longest wait that a loader's workers would hide behind real steps.
    """
    marks = _marks(steps)
    common = {
        kind for kind in set().union(*marks) if sum(kind in each for each in marks) > _COMMON * len(steps)
    }
    found = [_without_its_clocked_chores(step, hidden_ms) for step in steps]
    marks = [each - common for each in marks]
    for place in _pauses(steps, found, marks) if pauses is None else pauses:
        marks[place].add("pauses")
    usual = _UsualTimes(steps, found, marks)
    for place, (step, own) in enumerate(zip(steps, found, strict=True)):
        if marks[place] and (usual_ms := usual.near(place)) is not None:
            _charge(own, step, marks[place], max(0, own.plain_ms - usual_ms))
    return found


def is_fast_forwarded(step: Step) -> bool:
    return bool(step.replayed_calls) and not step.real_calls


def _marks(steps: Sequence[Step]) -> list[set[ChoreKind]]:
    # A frozen teacher is called in every step, and belongs to the plain one.
    usual_calls = sorted(step.spare_calls for step in steps)[(len(steps) - 1) // 4]

    def of(step: Step) -> set[ChoreKind]:
        signs: dict[ChoreKind, object] = {
            "evaluation": step.evaluation_s,
            "inference": step.spare_calls > usual_calls and not step.evaluation_s,
            "saving": step.saves_s,
            "compiling": step.graphs,
            "epochs": step.starts_epoch,
        }
        return {kind for kind, sign in signs.items() if sign}

    return [of(step) for step in steps]


def _without_its_clocked_chores(step: Step, hidden_ms: float) -> SplitStep:
    """Takes off the time that was measured inside the calls of a chore."""
    found = SplitStep(step.ms)
    if is_fast_forwarded(step) and not step.starts_epoch:
        found.plain_ms = max(0, step.ms - min(hidden_ms, 1000 * step.data_wait_s))
    clocked: dict[ChoreKind, float] = {"evaluation": step.evaluation_s, "saving": sum(step.saves_s)}
    # A collection in any other chore is part of that chore's time already.
    clocked["garbage"] = 0 if step.graphs or any(clocked.values()) else step.collecting_s
    for kind, seconds in clocked.items():
        if seconds:
            _move(found, kind, 1000 * seconds)
    return found


def _charge(own: SplitStep, step: Step, marks: set[ChoreKind], excess_ms: float) -> None:
    """Charges the rest of a slow step to its chores. That takes in an evaluation's loader and its metrics."""
    order: tuple[ChoreKind, ...] = ("compiling", "evaluation", "inference", "saving", "pauses", "epochs")
    kind = next(each for each in order if each in marks)
    if "epochs" in marks and kind != "epochs" and step.data_wait_s:
        _move(own, "epochs", waited_ms := min(excess_ms, 1000 * step.data_wait_s))
        excess_ms -= waited_ms
    _move(own, kind, excess_ms)


def _move(step: SplitStep, kind: ChoreKind, ms: float) -> None:
    ms = min(ms, step.plain_ms)
    step.plain_ms -= ms
    step.chores_ms[kind] = step.chores_ms.get(kind, 0) + ms


class _UsualTimes:
    """Gives the time of the plain steps around one. Fast-forwarded and real steps are kept apart."""

    def __init__(self, steps: Sequence[Step], found: list[SplitStep], marks: list[set[ChoreKind]]) -> None:
        self._steps, self._times = steps, [each.plain_ms for each in found]
        self._places: dict[bool, list[int]] = {False: [], True: []}
        for place, step in enumerate(steps):
            if not marks[place]:
                self._places[is_fast_forwarded(step)].append(place)

    def near(self, place: int) -> float | None:
        places = self._places[is_fast_forwarded(self._steps[place])]
        middle = bisect.bisect(places, place)
        nearest = places[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]
        return statistics.median(self._times[each] for each in nearest) if nearest else None


def _pauses(steps: Sequence[Step], found: list[SplitStep], marks: list[set[ChoreKind]]) -> list[int]:
    usual, long, slow = _UsualTimes(steps, found, marks), set[int](), list[int]()
    for place, own in enumerate(found):
        if marks[place] or own.plain_ms < _SHORT_PAUSE_MS:
            continue
        usual_ms = usual.near(place) or 0
        if own.plain_ms - usual_ms > max(usual_ms, _SHORT_PAUSE_MS):
            slow.append(place)
        if own.plain_ms - usual_ms > max(2 * usual_ms, _LONG_PAUSE_MS):
            long.add(place)
    threes = zip(slow, slow[1:], slow[2:], strict=False)
    regular = {each for a, b, c in threes if b - a == c - b > 1 for each in (a, b, c)}
    # A pause that is shorter than a real step stands out only in fast-forward. The real steps have it too.
    skipped = {place for place, step in enumerate(steps) if is_fast_forwarded(step) and not marks[place]}
    seen = sorted(skipped & (long | regular))
    for (period, phase), count in Counter((b - a, b % (b - a)) for a, b in pairwise(seen)).items():
        due = range(phase, len(steps), period)
        if count > 1 and period > 1 and 2 * len(set(seen).intersection(due)) > len(skipped.intersection(due)):
            regular.update(place for place in due if place not in skipped and not marks[place])
    return sorted(long | regular)
