"""Reads the date and time with which a logger begins a line."""

import contextlib
import re
from datetime import date

from stepbench.readers.logs.step_log import Recent

_DAY_S = 86400
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_STAMP = re.compile(
    r"(?:(?<![\d.])(?P<year>\d{4})[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)[ T_,-]{1,3}"
    r"|(?<![\w.])(?P<date>\d\d?[-/.]\d\d?(?:[-/.]\d{2,4})?|[IWE]\d{3,4}"
    rf"|(?:{_MONTHS}) +\d\d?(?:,? \d{{4}})?),? "
    r"|^ *|(?<=[\[|]) ?|(?<=[\])] )|(?:(?<=INFO )|(?<=INFO: )))"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d{1,9})?)(?![\d<])(?: (?P<half>[AP])M)?"
)
"""A time without a date counts only where it cannot be a field's value, as that of `eta` is."""


_MINUTES_AND_SECONDS = re.compile(r":\d\d:\d\d")
_LONGEST_DATE, _LONGEST_END = 20, 14


def stamps_in(line: str) -> list[re.Match[str]]:
    """Tries the whole pattern only around each time, since it is slow."""
    times = _MINUTES_AND_SECONDS.finditer(line)
    found = (
        _STAMP.search(line, max(0, each.start() - _LONGEST_DATE), each.end() + _LONGEST_END) for each in times
    )
    return list(filter(None, found))


def last_timestamp(before: str) -> float | None:
    """Gives the last full date and time in a line's start. A launcher puts its own before the program's."""
    return next(filter(None, map(_since_1970, reversed(stamps_in(before)))), None)


def _since_1970(found: re.Match[str]) -> float | None:
    """Gives None unless the date begins with its year."""
    if found["year"]:
        with contextlib.suppress(ValueError):
            day = date(int(found["year"]), int(found["month"]), int(found["day"])) - date(1970, 1, 1)
            return day.days * _DAY_S + _in_the_day(found)
    return None


def _in_the_day(found: re.Match[str]) -> float:
    hour = int(found["hour"]) % 12 + 12 * (found["half"] == "P") if found["half"] else int(found["hour"])
    return 3600 * hour + 60 * int(found["minute"]) + float(found["second"].replace(",", "."))


class Timestamps:
    """Gives seconds that keep rising through midnight.

    Only a date that begins with its year is read, since `03/04` may be in March or in April. Any other date
    that has not been seen is taken as the next day.
    """

    def __init__(self) -> None:
        self._days, self._latest_day, self._latest_s = Recent(), 0, 0.0

    def seconds(self, found: re.Match[str]) -> float:
        if (dated := _since_1970(found)) is not None:
            return dated
        in_the_day = _in_the_day(found)
        if text := (found["date"] or "").lstrip("IWE"):
            if text not in self._days:
                self._days[text] = self._latest_day = self._latest_day + 1
            return float(self._days[text] * _DAY_S + in_the_day)
        # A line may be a minute late, as another rank's can be.
        seconds = (
            self._latest_s - 60 + (in_the_day - self._latest_s + 60) % _DAY_S if self._latest_s else None
        )
        self._latest_s = _DAY_S + in_the_day if seconds is None else round(seconds, 6)
        return self._latest_s
