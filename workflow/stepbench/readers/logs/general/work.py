"""Follows a field that counts samples or tokens."""

import math
from typing import NamedTuple

from stepbench.readers.logs.general.entries import Fields


class WorkField(NamedTuple):
    name: str
    is_a_total: bool
    """It counts all work so far, and not that of one step."""


class WorkPerStep:
    def __init__(self, field: WorkField | None, counter: str, count_per_step: float) -> None:
        self.field, self._counter, self._count_per_step = field, counter, count_per_step
        self.latest = 0.0
        """Is the work of a step, as last seen. It is 0 while that is unknown."""
        self._last: tuple[float, float] | None = None
        self._held: tuple[float, float] | None = None

    def look_at(self, fields: Fields) -> None:
        if not self.field:
            return
        step, value = (fields.get(name, math.nan) for name in (self._counter, self.field.name))
        if not (math.isfinite(step) and 0 < value < math.inf):
            return
        if self.field.is_a_total:
            self._look_at_a_total(step / self._count_per_step, value)
        else:
            self.latest = value

    def _look_at_a_total(self, step: float, total: float) -> None:
        """One count that falls may be a number that was cut short. Only a second shows a new start."""
        held, self._held = self._held, None
        if self._last and step < self._last[0]:
            if not held:
                self._held = step, total
                return
            self._last = held
        if self._last and step > self._last[0] and total > self._last[1]:
            self.latest = (total - self._last[1]) / (step - self._last[0])
        self._last = step, total
