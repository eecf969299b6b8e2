"""Numbers and times as training logs print them."""

import math
import re
from datetime import datetime

NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|nan|inf)"
COUNT = r"\d[\d,]{0,18}"
TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?"
_TIME = re.compile(TIME)


def finite(value: str | float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(float(value)) else None


def count(text: str) -> int:
    return int(text.replace(",", ""))


def seconds(time: str) -> float:
    return (datetime.fromisoformat(time) - datetime(1970, 1, 1)).total_seconds()


def stamp(before: str) -> float | None:
    """Gives the last timestamp in a line's start, since a launcher puts its own before the program's."""
    return seconds(times[-1]) if (times := _TIME.findall(before)) else None
