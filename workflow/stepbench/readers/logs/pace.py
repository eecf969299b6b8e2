"""Segments of training -> the steady rate, in constant memory."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

START_UP_SEGMENTS, START_UP_FACTOR = 5, 2
"""Up to this many first segments count as start-up, while each is that many times slower than usual."""
SLOW_FACTOR, SLOW_SHARE = 3, 0.1
JUMP_FACTOR, JUMP_S = 10, 60
"""A counter has jumped where a segment is so many times too fast, and by so many seconds."""
GAP_LINES, GAP_FACTOR = 20, 1.25
"""Where so many lines are missing, the trainer may have stopped. A slightly slow segment is then a pause."""
_ALIKE = 1.5
_BINS_PER_OCTAVE = 8


class Pause(NamedTuple):
    """Defines a pause: a segment that lasts over `seconds`, and is over `factor` times as slow as usual."""

    seconds: float
    factor: float


ONLY_LONG_PAUSES = Pause(600, 5)
"""This suits a timer that stops for evaluation and saving, or lines that lie far apart."""
ANY_PAUSE = Pause(3, 3)


@dataclass
class Segment:
    """Holds the steps, time and samples between two log lines, or the sum of `count` such segments."""

    steps: float = 0
    seconds: float = 0
    samples: float = 0
    count: int = 0
    sampled_s: float = 0
    """The part of `seconds` whose samples are known. A line that was cut short may lack them."""
    tokens: float = 0
    tokens_s: float = 0
    """Is the same for its tokens."""

    def add(self, other: "Segment") -> "Segment":
        self.steps += other.steps
        self.seconds += other.seconds
        self.samples += other.samples
        self.count += other.count
        self.sampled_s += other.sampled_s
        self.tokens += other.tokens
        self.tokens_s += other.tokens_s
        return self


@dataclass
class Parts:
    """Divides the segments after start-up."""

    training: Segment = field(default_factory=Segment)
    pauses: list[Segment] = field(default_factory=list)
    lost_s: float = 0
    """Is the excess of the slow segments that still count as training."""
    jumped_steps: float = 0

    def steady(self, notes: list[str]) -> Segment | None:
        """Gives the sum of all segments, without start-up and pauses."""
        if longest := max((each.seconds / each.count for each in self.pauses), default=0):
            length = f"{longest / 60:,.0f} minutes" if longest >= 120 else f"{longest:.0f} s"
            notes.append(f"pauses of up to {length} are left out")
        if self.lost_s > SLOW_SHARE * self.training.seconds:
            notes.append(
                f"{self.lost_s / self.training.seconds:.0%} of its time went to steps that were over "
                f"{SLOW_FACTOR} times as slow as usual, and these count"
            )
        if self.jumped_steps:
            notes.append(f"its counter jumps by {self.jumped_steps:,.0f} steps, which are left out")
        return self.training if self.training.seconds else None

    def recurring_pauses(self) -> list[Segment]:
        """Gives the pauses that came more than once, with about the same length."""
        lengths = [(each.seconds / each.count, each.count) for each in self.pauses]
        return [
            each
            for each in self.pauses
            if sum(count for length, count in lengths if _are_alike(length, each.seconds / each.count)) > 1
        ]


class Pace:
    """Collects segments in a histogram with logarithmic bins, from which it finds the steady rate."""

    def __init__(self, pause: Pause = ONLY_LONG_PAUSES) -> None:
        self._pause = pause
        self._first: list[Segment] = []
        self._bins: dict[tuple[int, int, bool], Segment] = defaultdict(Segment)
        """The later segments, added up where both their pace and their length are alike.

        Those that keep the pace of the one before stay apart: they are a phase of the run, and no pause.
        """
        self._last_step_s = math.inf
        self._untimed = Segment()
        """Holds the steps since a coarse clock last moved."""

    def add(self, steps: float, seconds: float, samples: float = 0, tokens: float = 0) -> None:
        """Records a segment. One in which the clock was put back is left out."""
        if not (steps > 0 and 0 <= seconds < math.inf):
            return
        segment = self._untimed.add(Segment(steps, seconds, samples, tokens=tokens))
        if not seconds:
            return
        segment.count, self._untimed = 1, Segment()
        segment.sampled_s, segment.tokens_s = (seconds if each else 0 for each in (samples, tokens))
        step_s, last_step_s = seconds / segment.steps, self._last_step_s
        self._last_step_s = step_s
        if len(self._first) < START_UP_SEGMENTS:
            self._first.append(segment)
        else:
            self._bins[_bin(step_s), _bin(seconds), _are_alike(step_s, last_step_s)].add(segment)

    def parts(self) -> Parts:
        first, parts = list(self._first), Parts()
        every = [*first, *self._bins.values()]
        usual_step_s = _median(every, lambda each: each.seconds / each.steps)
        usual_length_s = _median(every, lambda each: each.seconds / each.count)

        def slowness(each: Segment) -> float:
            return each.seconds / each.steps / usual_step_s

        def excess_s(each: Segment) -> float:
            return each.seconds - usual_step_s * each.steps

        def is_a_pause(each: Segment) -> bool:
            length_s = each.seconds / each.count
            if length_s > max(ONLY_LONG_PAUSES.seconds, GAP_LINES * usual_length_s):
                return slowness(each) > GAP_FACTOR
            return length_s > self._pause.seconds and slowness(each) > self._pause.factor

        while len(every) > 2 and first and slowness(first[0]) > START_UP_FACTOR and excess_s(first[0]) > 1:
            del first[0]
        later = [(each, is_a_phase) for (*_, is_a_phase), each in self._bins.items()]
        for place, (each, is_a_phase) in enumerate([*((each, False) for each in first), *later]):
            has_jumped = each.count == 1 and slowness(each) < 1 / JUMP_FACTOR and excess_s(each) < -JUMP_S
            if is_a_pause(each) and not is_a_phase:
                parts.pauses.append(each)
            elif has_jumped and place >= len(first) and not is_a_phase:
                parts.jumped_steps += each.steps
            else:
                parts.training.add(each)
                parts.lost_s += excess_s(each) if slowness(each) > SLOW_FACTOR else 0
        return parts


def _are_alike(one: float, other: float) -> bool:
    return other / _ALIKE < one < other * _ALIKE


def _bin(seconds: float) -> int:
    return round(_BINS_PER_OCTAVE * math.log2(max(seconds, 1e-9)))


def _median(found: list[Segment], of: Callable[[Segment], float]) -> float:
    left = sum(each.count for each in found) / 2
    for each in sorted(found, key=of):
        if (left := left - each.count) <= 0:
            return of(each)
    return 0
