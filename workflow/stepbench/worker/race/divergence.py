"""Tells a program that gave up on its loss from one that failed otherwise. It loads without torch."""

from __future__ import annotations

import os
import re

_NOT_FINITE = re.compile(
    rb"(?i)\b(nan|isnan|(non-|not |is)finite)\b|(loss|grad).*\binf\b|\binf\b.*(loss|grad)"
)
_TAIL_BYTES, _LAST_LINES = 1000, 3


def blames_its_loss(log: str | os.PathLike[str]) -> bool:
    """Says whether the last lines of a program that has failed speak of a loss that is not finite."""
    with open(log, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return any(map(_NOT_FINITE.search, file.read().splitlines()[-_LAST_LINES:]))
