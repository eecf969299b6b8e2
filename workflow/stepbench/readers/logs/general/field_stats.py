"""Looks at the start of a log, to learn which of its fields may count steps and which may give times."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.entries import MEAN, TOTAL, Entry, Seconds, Tracker, TwoPartTime
from stepbench.readers.logs.general.series import Time, TimeKind
from stepbench.readers.logs.general.work import WorkField

ENTRIES = 20_000
"""The statistics end after so many entries with a counter."""
_MOST_NAMES = 4000
_SINCE_1970 = 1e9
_SPREADSHEET_DAYS = 36526, 73051
"""A spreadsheet holds the years 2000 and 2100 as these numbers."""
_RISES_IF_NAMED, _RISES_IF_NOT, _GROWTH = 0.75, 0.9, 1.2
"""A field is a total so far if this share of its changes are rises. Without a clear name it must grow too."""


@dataclass
class _Trend:
    """Describes how a field's value has moved from entry to entry."""

    first: float
    last: float
    rises: int = 0
    falls: int = 0
    largest: float = 0
    fractions: int = 0
    has_only_two_parts: bool = True
    """Every value was written as `1:20` is."""

    def add(self, value: float) -> None:
        self.rises += value > self.last
        self.fractions += not float(value).is_integer()
        self.has_only_two_parts &= isinstance(value, TwoPartTime)
        self.falls += value < self.last
        self.last, self.largest = value, max(self.largest, value)

    @property
    def rising_share(self) -> float:
        return self.rises / (self.rises + self.falls or 1)

    @property
    def is_a_total(self) -> bool:
        return self.rises >= 3 and self.rising_share >= _RISES_IF_NOT and self.largest >= _GROWTH * self.first


class FieldStats:
    def __init__(self, entries: Iterable[Entry], step: str | None) -> None:
        """`step` is the counter that the user has named, if any."""
        self.seen = Counter[str]()
        """Counts the entries that have each field, among those with a counter."""
        self._trends: dict[str, _Trend] = {}
        self.all_names = set[str]()
        self.tracker: Tracker | None = None

        def has_a_counter(entry: Entry) -> bool:
            if len(self.all_names) < _MOST_NAMES:
                self.all_names.update(entry.fields)
            if step:
                return step in entry.fields and not entry.pause_words
            return not entry.pause_words and any(
                names.counter_kind(name) is not None for name in entry.fields
            )

        for entry in itertools.islice(filter(has_a_counter, entries), ENTRIES):
            self.tracker = entry.tracker
            for name, value in entry.fields.items():
                if name not in self.seen and len(self.seen) >= _MOST_NAMES:
                    continue
                self.seen[name] += 1
                if math.isfinite(value):
                    self._trends.setdefault(name, _Trend(value, value)).add(value)

    @property
    def shows_training(self) -> bool:
        return any(count > 1 and names.shows_training(name) for name, count in self.seen.items())

    def loss(self) -> str | None:
        """Picks the training loss among the fields that are logged most often."""
        return self._commonest([name for name in self._metrics() if names.is_a_loss(name)])

    def anchor(self) -> str | None:
        """Picks the field by which an entry of training is told from others that have a step."""
        return self.loss() or self._commonest(self._metrics())

    def counters(self) -> list[str]:
        """Lists the counters of steps that rise, the best first. Without any, it lists those of epochs."""
        kinds = {name: names.counter_kind(name) for name in self._trends if self.seen[name] > 1}
        ranked = sorted((kind, name) for name, kind in kinds.items() if kind is not None)
        of_steps = [
            name
            for kind, name in ranked
            if kind != names.EPOCHS
            and self._trends[name].rises
            and self._trends[name].fractions < self.seen[name] / 2
        ]
        return of_steps or [name for kind, name in ranked if kind == names.EPOCHS]

    def work(self) -> dict[str, WorkField]:
        """Gives the fields that count samples and tokens."""
        found = {}
        for name, trend in self._trends.items():
            if not (unit := names.counts(name)):
                continue
            if trend.is_a_total if names.may_count_one_step(name) else trend.rising_share >= _RISES_IF_NAMED:
                found[str(unit)] = WorkField(name, is_a_total=True)
            elif names.may_count_one_step(name):
                found[str(unit)] = WorkField(name, is_a_total=False)
        return found

    def times(self) -> list[Time]:
        """Lists each way in which a field may give the time."""
        found = (name for name in self._trends if self.seen[name] > 1 and names.time_kind(name))
        return [Time(name, kind) for name in found for kind in self._kinds_of(name)]

    def has_only_two_parts(self, name: str) -> bool:
        """Says whether a time may be m:ss or h:mm. One value such as 1:00:20 shows that 59:50 was m:ss."""
        return name in self._trends and self._trends[name].has_only_two_parts

    def may_count_days(self, name: str) -> bool:
        """Says whether a field that is named as a date has the values that a spreadsheet gives dates."""
        trend, (least, most) = self._trends.get(name), _SPREADSHEET_DAYS
        is_a_number = trend and not isinstance(trend.first, Seconds)
        return bool(
            trend and is_a_number and names.time_kind(name) == "timestamp" and least < trend.first < most
        )

    def clock(self, name: str) -> Time:
        """Takes a field that the user has named as a clock."""
        return Time(name, "timestamp" if self._is_a_date(name) else "elapsed")

    def step_time(self, name: str) -> Time:
        return Time(name, "running mean" if name + MEAN in self.seen else "step")

    def _kinds_of(self, name: str) -> list[TimeKind]:
        trend, by_name = self._trends[name], names.time_kind(name)
        if by_name == "epoch":
            return ["epoch"]
        if by_name == "step":
            return [self.step_time(name).kind]
        if self._is_a_date(name):
            return ["timestamp"]
        if by_name != "unclear" and trend.rising_share >= _RISES_IF_NAMED:
            return ["stopwatch" if by_name == "stopwatch" else "elapsed"]
        if trend.is_a_total:
            return ["elapsed"]
        # Trainers that print a mean or their wait for data beside `time` give it for one step.
        if name + MEAN in self.seen or any(map(names.is_a_wait_for_data, self.seen)):
            return [self.step_time(name).kind]
        return ["step", "interval"]

    def _is_a_date(self, name: str) -> bool:
        return name == "timestamp" or (name in self._trends and self._trends[name].first > _SINCE_1970)

    def _metrics(self) -> list[str]:
        return [
            name
            for name in self.seen
            if names.counter_kind(name) is None
            and not (names.time_kind(name) or names.is_of_evaluation(name) or name.endswith((MEAN, TOTAL)))
        ]

    def _commonest(self, candidates: list[str]) -> str | None:
        most = max((self.seen[name] for name in candidates), default=0)
        common = [name for name in sorted(candidates) if self.seen[name] > max(1, most / 2)]
        return max(
            common, key=lambda name: (names.is_the_whole_loss(name), names.shows_training(name)), default=None
        )
