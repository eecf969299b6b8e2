"""Follows a field that counts samples or tokens."""

import math
from typing import NamedTuple

from stepbench.readers.logs.general.entries import Fields


class WorkField(NamedTuple):
    name: str
    is_a_total: bool
    """It counts all work so far, and not that of one step."""


class WorkPerStep:
    def __init__(self, field: WorkField | None, counter: str) -> None:
        self.field, self._counter = field, counter
        self.latest = 0.0
        """Is the work of a step, as last seen. It is 0 while that is unknown."""
        self._last: tuple[float, float] | None = None

    def look_at(self, fields: Fields) -> None:
        if not self.field:
            return
        step, value = (fields.get(name, math.nan) for name in (self._counter, self.field.name))
        if not (math.isfinite(step) and 0 < value < math.inf):
            return
        if not self.field.is_a_total:
            self.latest = value
        elif self._last and step > self._last[0] and value > self._last[1]:
            self.latest = (value - self._last[1]) / (step - self._last[0])
        self._last = step, value
