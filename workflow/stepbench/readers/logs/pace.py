"""Stretches of training -> the steady rate, in constant memory."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

START_UP_STRETCHES, START_UP_FACTOR = 5, 2
"""Up to this many first stretches count as start-up, while each is that many times slower than usual."""
SLOW_FACTOR, SLOW_SHARE = 3, 0.1
JUMP_FACTOR, JUMP_S = 10, 60
"""A counter has jumped where a stretch is so many times too fast, and by so many seconds."""
_BINS_PER_OCTAVE = 8


class Pause(NamedTuple):
    """Defines a pause: a stretch that lasts over `seconds`, and is over `factor` times as slow as usual."""

    seconds: float
    factor: float


ONLY_LONG_PAUSES = Pause(600, 5)
"""This suits a timer that stops for evaluation and saving, or lines that lie far apart."""
ANY_PAUSE = Pause(3, 3)


@dataclass
class Stretch:
    """Holds the steps, time and samples between two log lines, or the sum of `count` such stretches."""

    steps: float = 0
    seconds: float = 0
    samples: float = 0
    count: int = 0
    sampled_s: float = 0
    """The part of `seconds` whose samples are known. A line that was cut short may lack them."""

    def add(self, other: "Stretch") -> "Stretch":
        self.steps += other.steps
        self.seconds += other.seconds
        self.samples += other.samples
        self.count += other.count
        self.sampled_s += other.sampled_s
        return self


@dataclass
class Parts:
    """Divides the stretches after start-up."""

    training: Stretch = field(default_factory=Stretch)
    pauses: Stretch = field(default_factory=Stretch)
    longest_pause_s: float = 0
    lost_s: float = 0
    """Is the excess of the slow stretches that still count as training."""
    jumped_steps: float = 0


class Pace:
    """Collects stretches in a histogram with logarithmic bins, from which it finds the steady rate."""

    def __init__(self, pause: Pause = ONLY_LONG_PAUSES) -> None:
        self._pause = pause
        self._first: list[Stretch] = []
        self._bins: dict[tuple[int, int], Stretch] = defaultdict(Stretch)
        """The later stretches, added up where both their pace and their length are alike."""
        self._untimed = Stretch()
        """Holds the steps since a coarse clock last moved."""

    def add(self, steps: float, seconds: float, samples: float = 0) -> None:
        """Records a stretch. One in which the clock was put back is left out."""
        if not (steps > 0 and 0 <= seconds < math.inf):
            return
        steps, samples = steps + self._untimed.steps, samples + self._untimed.samples
        self._untimed = Stretch() if seconds else Stretch(steps, 0, samples)
        if not seconds:
            return
        stretch = Stretch(steps, seconds, samples, 1, (seconds if samples else 0))
        if len(self._first) < START_UP_STRETCHES:
            self._first.append(stretch)
        else:
            self._bins[_bin(seconds / steps), _bin(seconds)].add(stretch)

    def steady(self, notes: list[str]) -> Stretch | None:
        """Gives the sum of all stretches, without start-up and pauses."""
        parts = self.parts()
        if longest := parts.longest_pause_s:
            length = f"{longest / 60:,.0f} minutes" if longest >= 120 else f"{longest:.0f} s"
            notes.append(f"pauses of up to {length} are left out")
        if parts.lost_s > SLOW_SHARE * parts.training.seconds:
            notes.append(
                f"{parts.lost_s / parts.training.seconds:.0%} of its time went to steps that were over "
                f"{SLOW_FACTOR} times as slow as usual, and these count"
            )
        if parts.jumped_steps:
            notes.append(f"its counter jumps by {parts.jumped_steps:,.0f} steps, which are left out")
        return parts.training if parts.training.seconds else None

    def parts(self) -> Parts:
        found, parts = [*self._first, *self._bins.values()], Parts()
        usual, count = _median_step_s(found), sum(each.count for each in found)

        def slowness(each: Stretch) -> float:
            return each.seconds / each.steps / usual

        for each in self._first if count > 2 else ():
            if slowness(each) <= START_UP_FACTOR or each.seconds - usual * each.steps <= 1:
                break
            del found[0]
        for each in found:
            excess_s = each.seconds - usual * each.steps
            if each.seconds / each.count > self._pause.seconds and slowness(each) > self._pause.factor:
                parts.pauses.add(each)
                parts.longest_pause_s = max(parts.longest_pause_s, each.seconds / each.count)
            elif each.count == 1 and count > 4 and slowness(each) < 1 / JUMP_FACTOR and excess_s < -JUMP_S:
                parts.jumped_steps += each.steps
            else:
                parts.training.add(each)
                parts.lost_s += excess_s if slowness(each) > SLOW_FACTOR else 0
        return parts


def _bin(seconds: float) -> int:
    return round(_BINS_PER_OCTAVE * math.log2(max(seconds, 1e-9)))


def _median_step_s(found: list[Stretch]) -> float:
    left = sum(each.count for each in found) / 2
    for each in sorted(found, key=lambda each: each.seconds / each.steps):
        if (left := left - each.count) <= 0:
            return each.seconds / each.steps
    return 0
