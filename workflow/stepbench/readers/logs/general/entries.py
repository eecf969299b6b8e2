"""Defines `Entry`, one record of any log, and reads the values that a record may hold."""

import contextlib
import re
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from stepbench.readers.logs.fields import clock_seconds

TIMESTAMP = "timestamp"
"""Is the name under which a console line's date and time stand among its fields."""
TOTAL, MEAN = " (total)", " (mean)"
"""After a field's name, these name the 100 in `step 5/100`, and the 0.4 in `time 0.5 (0.4)`."""

SECONDS_IN = {
    name: seconds
    for seconds, names in (
        (1e-6, "us µs"),
        (0.001, "ms msec msecs millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
    )
    for name in names.split()
}
_MULTIPLES = {None: 1, "k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "G": 1e9, "T": 1e12}
_PLAIN = r"\d{1,3}(?:,\d{3})+(?![\d,])(?:\.\d+)?|(?:\d{1,20}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?"
_UNIT = rf"(?:{'|'.join(SECONDS_IN)})"
VALUE = (
    r"(?=[-+.\dnNiI])(?:(?P<clock>(?:\d{1,4} days?, )?\d{1,5}(?::\d\d){1,2}(?:\.\d+)?(?!\d))"
    rf"|(?P<span>(?:\d{{1,9}}[dhm] ?){{0,3}}(?:{_PLAIN}) ?{_UNIT}(?![\w/]))"
    rf"|(?P<number>[-+]?(?:{_PLAIN}|(?i:nan|inf)\b))(?P<multiple>[kKMBGT]\b)?"
    r"(?: ?/ *(?P<total>\d{1,12})(?![\d.]))?)"
)
"""Matches `1:02:03`, `1m 42s`, `0.5` and `5/100`."""
_WHOLE_VALUE = re.compile(VALUE)
_PART_OF_A_SPAN = re.compile(rf"({_PLAIN}) ?([a-zµ]+)")


class Seconds(float):
    """Is a value that came with a unit of time, so that a unit in its field's name does not apply."""


class TwoPartTime(Seconds):
    """Was written as `1:20`, which may be m:ss or h:mm. It holds the seconds of m:ss."""


Fields = dict[str, float]
Tracker = Literal["TensorBoard", "MLflow", "W&B"]


class Entry(NamedTuple):
    fields: Fields
    text: str = ""
    """Holds the record as it was written, since it may state the batch or draw a progress bar."""
    pause_words: str = ""
    """Holds the words with which the record speaks of an evaluation or a save."""
    tracker: Tracker | None = None
    """Is set for a record of a tracker, whose step is any number that the script has handed it."""


def put_match(fields: Fields, name: str, found: re.Match[str]) -> None:
    """Adds a match of `VALUE` to the fields."""
    if text := found["number"]:
        fields[name] = float(text.replace(",", "")) * _MULTIPLES[found["multiple"]]
        if found["total"]:
            fields[name + TOTAL] = float(found["total"])
    elif text := found["span"]:
        parts = _PART_OF_A_SPAN.findall(text)
        fields[name] = Seconds(sum(float(count.replace(",", "")) * SECONDS_IN[unit] for count, unit in parts))
    else:
        days, _, clock = found["clock"].rpartition(", ")
        seconds = clock_seconds(clock)
        has_two_parts = clock.count(":") == 1 and "." not in clock  # Only seconds have a fraction.
        if days:
            fields[name] = Seconds(86400 * int(days.split()[0]) + seconds * (60 if has_two_parts else 1))
        else:
            fields[name] = TwoPartTime(seconds) if has_two_parts else Seconds(seconds)


def put(fields: Fields, name: str, value: object) -> None:
    """Adds a cell of a table or a value of JSON to the fields, if it is a number, a duration or a date."""
    if isinstance(value, dict):
        for key, inner in value.items():
            put(fields, f"{name}/{key}" if name else key, inner)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        with contextlib.suppress(OverflowError):
            fields[name] = float(value)
    elif isinstance(value, str) and (text := value.strip()):
        if found := _WHOLE_VALUE.fullmatch(text):
            put_match(fields, name, found)
            return
        with contextlib.suppress(ValueError):
            time = datetime.fromisoformat(text.replace("/", "-"))
            fields[name] = Seconds(time.replace(tzinfo=time.tzinfo or UTC).timestamp())
