"""Numbers and times as profilers print them, in any locale, and as spreadsheets save them again."""

import math
import re

NS_PER = {
    **dict.fromkeys(("ns", "nsec", "nsecond", "nanoseconds"), 1),
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs", "usec", "usecond", "microseconds"), 10**3),
    **dict.fromkeys(("ms", "msec", "msecond", "milliseconds"), 10**6),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 10**9),
}

_PLAIN = re.compile(r"\d+(\.\d*)?([eE][+-]?\d+)?")
_GROUPED = re.compile(
    r"(?P<whole>[1-9]\d{0,3}(?P<by>[,.])(\d{2,4}(?P=by))*\d{3,4})(?!(?P=by))([.,](?P<part>\d+))?"
)
_BLANKS = str.maketrans("", "", " '\u00a0\u202f\u2019")


def number(cell: str, is_whole: bool = False, decimal_comma: bool = False) -> float:
    """Parses a number. `is_whole` is for counts and nanoseconds, where 1,234 and 1.234 can only be 1234."""
    if cell.isdecimal():
        return int(cell)
    text = cell.strip().removesuffix("%").translate(_BLANKS)
    if grouped := _GROUPED.fullmatch(text):
        is_sure = grouped["part"] or text.count(grouped["by"]) > 1
        in_threes = len(text.rpartition(grouped["by"])[2]) == 3
        if is_sure or (is_whole and (in_threes or grouped["by"] == ",")):
            text = f"{grouped['whole'].replace(grouped['by'], '')}.{grouped['part'] or 0}"
        elif grouped["by"] == "," and in_threes and not decimal_comma:
            raise ValueError(f"'{cell}' may have a decimal comma or a thousands separator")
    if not _PLAIN.fullmatch(text := text.replace(",", ".")) or not math.isfinite(value := float(text)):
        raise ValueError(f"'{cell[:40]}' is not a number")
    return value


def count(cell: str) -> int:
    if (value := number(cell, is_whole=True)) % 1:
        raise ValueError(f"'{cell}' is not a whole number")
    return int(value)


def time_ns(cell: str, unit: str = "", decimal_comma: bool = False) -> int:
    """Parses a time into nanoseconds. A unit in the cell itself overrides the column's."""
    digits = cell.rstrip("abcdefghijklmnopqrstuvwxyz\u00b5\u03bc ")
    unit = cell[len(digits) :].strip() if digits and digits != cell.rstrip() else unit
    if not any(map(str.isdecimal, cell)):
        raise ValueError(f"'{cell[:40]}' is not a number")
    if unit not in NS_PER:
        raise ValueError(f"'{cell[:40]}' has the unit '{unit}'" if unit else f"'{cell[:40]}' has no unit")
    return round(number(digits or cell, NS_PER[unit] == 1, decimal_comma) * NS_PER[unit])


def timestamp_ns(cell: str) -> int:
    if re.search(r"\d[eE]", cell):
        raise ValueError(f"a spreadsheet has rounded the timestamp {cell}; use the profiler's own file")
    return int(cell) if cell.isdecimal() else count(cell)
