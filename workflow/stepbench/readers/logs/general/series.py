"""Follows one counter of a log against one of its times."""

import math
from typing import Literal, NamedTuple

from stepbench.readers.logs.fields import finite
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.entries import MEAN, TOTAL, Entry, Fields, Seconds, TwoPartTime
from stepbench.readers.logs.general.strides import Strides
from stepbench.readers.logs.general.work import WorkField, WorkPerStep
from stepbench.readers.logs.pace import ANY_PAUSE, ONLY_LONG_PAUSES
from stepbench.readers.logs.step_log import Clock, Recent, StepLog
from stepbench.records import LogStep, TrainingLog
from stepbench.records.log import TimeFormat

TimeKind = Literal["timestamp", "elapsed", "stopwatch", "running mean", "step", "epoch", "interval"]
"""Lists the kinds of time. A stopwatch stands still while the trainer evaluates."""

_AS = {
    "timestamp": "a timestamp",
    "elapsed": "the time so far",
    "stopwatch": "the training time so far",
    "running mean": "the running mean of a step's time",
    "step": "the time of one step",
    "epoch": "the time of one epoch",
    "interval": "the time since the line before",
}
_CLOCKS: dict[TimeKind, Clock] = {"timestamp": "wall", "elapsed": "elapsed"}
_LARGEST_COUNT = 1e15
_MEANS_APART = 0.1
"""A mean has 3 decimals, so two readings must lie this share of their steps apart to give a time."""
_NOTED_DOUBT, _MOST_DOUBT = 0.02, 0.25


class Time(NamedTuple):
    name: str
    kind: TimeKind
    format: TimeFormat | None = None
    """Is set for a field whose values have two parts, as 1:20 has."""

    def __str__(self) -> str:
        return f"`{self.name}` as {_AS[self.kind]}" + (f", in {self.format}" if self.format else "")

    @property
    def is_a_clock(self) -> bool:
        return self.kind in ("timestamp", "elapsed", "stopwatch")

    def seconds(self, fields: Fields) -> float | None:
        value = fields.get(self.name + MEAN if self.kind == "running mean" else self.name)
        if value is None or not 0 <= value < math.inf:
            return None
        if isinstance(value, TwoPartTime) and self.format == "h:mm":
            return 60 * value
        if isinstance(value, Seconds):
            return float(value)
        if self.kind != "timestamp":
            return value * names.seconds_in_its_unit(self.name)
        while value > 1e11:  # It counts milliseconds since 1970, or smaller units.
            value /= 1000
        return value


class Series:
    def __init__(
        self,
        counter: str,
        time: Time | None,
        loss: str | None,
        work: dict[str, WorkField] | None = None,
        count_per_step: float = 1,
    ) -> None:
        """`work` has the fields that count `samples` and `tokens`."""
        self.counter, self.time, self._loss = counter, time, loss
        self._work = {
            unit: WorkPerStep((work or {}).get(unit), counter, count_per_step)
            for unit in ("samples", "tokens")
        }
        self._count_per_step = count_per_step
        self.strides = Strides()
        kind = time.kind if time else "step"
        self._step_log = StepLog(
            _CLOCKS.get(kind, "stopwatch"), ANY_PAUSE if kind != "stopwatch" else ONLY_LONG_PAUSES
        )
        self._epochs = _Epochs()
        self._entries = 0
        self._last_count: float | None = None
        self._last_s: float | None = None
        self._held: tuple[LogStep, float] | None = None
        self._has_fractions = self._has_stood_still = self._counts_from_zero = False
        self._least_tick_s = math.inf

    @property
    def counts_epochs(self) -> bool:
        return names.counter_kind(self.counter) == names.EPOCHS

    def pause(self, sign: object, entry: Entry) -> None:
        if self.time and self.time.kind != "stopwatch":
            self._step_log.pause(
                sign, self.time.seconds(entry.fields) if self.time.kind == "timestamp" else None
            )

    def count_work(self, fields: Fields) -> None:
        for each in self._work.values():
            each.look_at(fields)

    def add(self, fields: Fields, epoch: float | None, lr: float | None) -> None:
        count = fields.get(self.counter)
        seconds = self.time.seconds(fields) if self.time else None
        if count is None or not 0 <= count < _LARGEST_COUNT or (self.time and seconds is None):
            return
        self._entries += 1
        place = count
        if epoch is not None and not self.counts_epochs:
            place += self._epochs.steps_before(
                int(epoch), count, fields.get(self.counter + TOTAL), self._step_log
            )
        count, place = count / self._count_per_step, place / self._count_per_step
        if self._last_count is not None:
            self.strides.add(place - self._last_count, (seconds or 0) - (self._last_s or 0))
        step = LogStep(int(place), None, finite(fields.get(self._loss or "")), lr)
        if self.time and seconds is not None:
            if self.time.kind == "running mean":
                self._add_by_its_mean(step, count, seconds, epoch or 0)
                return
            self._set_time(step, self.time, seconds, place)
        self._add_unless_stray(step, place)

    def close(self, format: str) -> TrainingLog:
        log = TrainingLog(format, "global", step_is_an_epoch=self.counts_epochs and self._count_per_step == 1)
        if self._step_log.runs > max(2, self._entries / 3):  # It does not rise, and so counts something else.
            return log
        steady = self._step_log.close(log)
        log.fields = {"step": self.counter}
        log.fields |= {"time": self.time.name} if self.time else {}
        log.fields |= {"loss": self._loss} if self._loss else {}
        log.fields |= {unit: each.field.name for unit, each in self._work.items() if each.field}
        divided = "" if self._count_per_step == 1 else f" over {self._count_per_step:g}"
        log.basis = f"`{self.counter}`{divided}, and {self.time}" if self.time else ""
        tick_s = self._tick_s()
        if (
            steady
            and self.time
            and self.time.is_a_clock
            and (doubt := tick_s / steady.seconds) > _NOTED_DOUBT
        ):
            if doubt > _MOST_DOUBT:
                log.clear_rates()
            log.notes.append(f"its clock has steps of {tick_s:.3g} s, so a rate may be off by {doubt:.0%}")
        return log

    def _tick_s(self) -> float:
        """Gives the resolution of its clock, or 0 if that is finer than a second."""
        if self._has_stood_still:
            return self._least_tick_s
        if self._has_fractions:
            return 0
        return 60 if self.time and self.time.format == "h:mm" else 1

    def _add_unless_stray(self, step: LogStep, place: float) -> None:
        """One count that falls may be a number that was cut short. Only a second shows a new run."""
        held, self._held = self._held, None
        if self._last_count is not None and place < self._last_count:
            if not held:
                self._held = step, place
                return
            self._step_log.add(held[0], done=held[1])
        self._step_log.add(step, self._work["samples"].latest, done=place, tokens=self._work["tokens"].latest)
        self._last_count = place

    def _set_time(self, step: LogStep, time: Time, seconds: float, place: float) -> None:
        gap = 0 if self._last_count is None else place - self._last_count
        if not time.is_a_clock:
            step.step_ms = 1000 * seconds / (gap if time.kind == "interval" and gap > 0 else 1)
            return
        step.seconds = seconds
        self._has_fractions |= not seconds.is_integer()
        if self._last_s is not None and gap > 0:
            self._has_stood_still |= seconds == self._last_s
            if seconds > self._last_s:
                self._least_tick_s = min(self._least_tick_s, seconds - self._last_s)
        if gap >= 0 or self._held:  # A stray count's time is left out with it.
            self._last_s = seconds

    def _add_by_its_mean(self, step: LogStep, count: float, mean_s: float, epoch: float) -> None:
        """The mean starts afresh in each epoch. Times its count, it is that epoch's stopwatch."""
        self._counts_from_zero |= count == 0
        if self._last_count is None or not 0 <= count - self._last_count < _MEANS_APART * count:
            step.seconds, self._last_count = mean_s * (count + self._counts_from_zero), count
            self._step_log.add(step, epoch=epoch, done=count)


class _Epochs:
    """Lets a counter that starts again in each epoch count on."""

    def __init__(self) -> None:
        self._offsets = Recent()
        self._latest: tuple[int, float] | None = None

    def steps_before(self, epoch: int, count: float, total: float | None, step_log: StepLog) -> float:
        if epoch not in self._offsets:
            offset = 0.0
            if self._latest and epoch > self._latest[0]:
                last_epoch, last_count = self._latest
                offset = self._offsets[last_epoch]
                if count <= last_count:
                    offset += (total or last_count + 1) * (epoch - last_epoch)
                    step_log.pause(("epoch", epoch), has_known_steps=bool(total))
            self._offsets[epoch] = offset
        self._latest = epoch, count
        return float(self._offsets[epoch])
