"""Numbers and times as training logs print them."""

import math
from datetime import datetime

NUMBER = r"[-+]?(?:\d+\.?\d*(?:[eE][-+]?\d+)?|nan|inf)"
COUNT = r"\d[\d,]{0,18}"
TIME = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?"
TRAINER_SUMMARY_COUNTS = "that counts start-up, evaluation and saving, and a resumed run's earlier steps"
"""Says why the closing rate of Hugging Face's Trainer differs from ours."""


def finite(value: str | float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(float(value)) else None


def count(text: str) -> int:
    return int(text.replace(",", ""))


def seconds(time: str) -> float:
    return (datetime.fromisoformat(time) - datetime(1970, 1, 1)).total_seconds()


def clock_seconds(text: str) -> float:
    """Reads `h:mm:ss`, `m:ss` or plain seconds."""
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))
