"""Stretches of training -> the steady rate, in constant memory."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

START_UP_STRETCHES, START_UP_FACTOR = 5, 2
"""Up to this many first stretches count as start-up, while each is that many times slower than usual."""
SLOW_FACTOR, SLOW_SHARE = 3, 0.1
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


class Pace:
    """Collects stretches in a histogram with logarithmic bins, from which it finds the steady rate."""

    def __init__(self, pause: Pause = ONLY_LONG_PAUSES) -> None:
        self._pause = pause
        self._first: list[Stretch] = []
        self._bins: dict[tuple[int, int], Stretch] = defaultdict(Stretch)
        """The later stretches, added up where both their pace and their length are alike."""

    def add(self, steps: float, seconds: float, samples: float = 0) -> None:
        """Records a stretch. One in which the clock was put back is left out."""
        if not (steps > 0 and 0 <= seconds < math.inf):
            return
        stretch = Stretch(steps, seconds, samples, 1, (seconds if samples else 0))
        if len(self._first) < START_UP_STRETCHES:
            self._first.append(stretch)
        else:
            self._bins[_bin(seconds / steps), _bin(seconds)].add(stretch)

    def steady(self, notes: list[str]) -> Stretch | None:
        """Gives the sum of all stretches, without start-up and pauses."""
        found = [*self._first, *self._bins.values()]
        usual = _median_step_s(found)

        def slowness(each: Stretch) -> float:
            return each.seconds / each.steps / usual if usual else 1

        if sum(each.count for each in found) > 2:
            for each in self._first:
                if slowness(each) <= START_UP_FACTOR or each.seconds - usual * each.steps <= 1:
                    break
                del found[0]
        training, pauses, slow, longest = Stretch(), Stretch(), Stretch(), 0.0
        for each in found:
            if each.seconds / each.count > self._pause.seconds and slowness(each) > self._pause.factor:
                pauses.add(each)
                longest = max(longest, each.seconds / each.count)
                continue
            training.add(each)
            if slowness(each) > SLOW_FACTOR:
                slow.add(each)
        if pauses.count:
            length = f"{longest / 60:,.0f} minutes" if longest >= 120 else f"{longest:.0f} s"
            notes.append(f"pauses of up to {length} are left out")
        if (lost := slow.seconds - usual * slow.steps) > SLOW_SHARE * training.seconds:
            notes.append(
                f"{lost / training.seconds:.0%} of its time went to steps that were over {SLOW_FACTOR} times "
                "as slow as usual, and these count"
            )
        return training if training.seconds else None


def _bin(seconds: float) -> int:
    return round(_BINS_PER_OCTAVE * math.log2(max(seconds, 1e-9)))


def _median_step_s(found: list[Stretch]) -> float:
    left = sum(each.count for each in found) / 2
    for each in sorted(found, key=lambda each: each.seconds / each.steps):
        if (left := left - each.count) <= 0:
            return each.seconds / each.steps
    return 0
