"""Counts how far a counter moves from one entry to the next, which hints at its unit."""

import math
from dataclasses import dataclass

_LEAST_SHARE = 0.98
_LOST_LINE_SHARE = 0.75
"""A longer stride stands for lost lines if it took this share of the time of so many single ones."""


@dataclass
class Strides:
    zeros: int = 0
    ones: int = 0
    others: int = 0
    after_lost_lines: int = 0
    _ones_s: tuple[float, float] = math.inf, math.inf
    """Has the times of the latest two strides of 1, since either may hold a pause."""

    def add(self, stride: float, seconds: float) -> None:
        if stride == 0:
            self.zeros += 1
        elif stride == 1:
            self.ones, self._ones_s = self.ones + 1, (self._ones_s[1], seconds)
        elif stride > 1 and seconds >= _LOST_LINE_SHARE * stride * min(self._ones_s):
            self.after_lost_lines += 1
        elif stride > 0:
            self.others += 1

    def are_ones(self, may_repeat: bool) -> bool:
        """Says whether each count has an entry of its own. With `may_repeat` it may have several."""
        irregular = self.others + (0 if may_repeat else self.zeros)
        return self.ones > self.after_lost_lines and self.ones >= _LEAST_SHARE * (self.ones + irregular)
