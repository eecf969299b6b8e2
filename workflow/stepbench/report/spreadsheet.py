"""Writes CSV that a spreadsheet can open safely."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"(?![+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$)(?:\s*[=+\-@]|[\t\r])")
"""Matches the start of text that a spreadsheet would run as a formula, but not a signed number."""


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode(errors="replace")
