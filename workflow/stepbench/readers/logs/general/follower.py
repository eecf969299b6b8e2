"""Goes through a log's entries once, and hands each to the series, the bars and the batch."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from stepbench.readers.logs.fields import finite
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.batch import Batch
from stepbench.readers.logs.general.entries import TIMESTAMP, Entry, Fields
from stepbench.readers.logs.general.progress import Bars
from stepbench.readers.logs.general.series import Series
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import TrainingLog

_SUMMARY = ("train_samples_per_second", "train_steps_per_second")
"""Hugging Face's Trainer, and all that is built on it, ends with these."""
_COUNTS_ALL = "that counts start-up, evaluation and saving, and a resumed run's earlier steps"


@dataclass
class _Count:
    """Follows a field that counts samples or tokens, either so far or in one step."""

    first: tuple[float, float]
    last: tuple[float, float]
    """These two hold a step and the field's value."""
    sum: float = 0
    entries: int = 0
    falls: int = 0

    def add(self, step: float, value: float) -> None:
        self.falls += value <= self.last[1] and step > self.last[0]
        self.last, self.sum, self.entries = (step, value), self.sum + value, self.entries + 1

    def per_step(self) -> float | None:
        steps, grown = (last - first for first, last in zip(self.first, self.last, strict=True))
        if steps <= 0:
            return None
        # A total so far grows about as the steps do.
        if not self.falls and grown > 0.2 * self.last[1] * steps / self.last[0]:
            return grown / steps
        return self.sum / self.entries


class Follower:
    def __init__(self, series: list[Series], is_a_step: Callable[[Entry], bool]) -> None:
        self.series, self.bars, self._is_a_step = series, Bars(), is_a_step
        self._batch, self._batch_at_the_last_step = Batch(), Batch()
        self._counts: dict[tuple[str, str], _Count] = {}
        """Holds them by the names of their counter and their field."""
        self._counters = {each.counter for each in series}
        self._epoch: float | None = None
        self._lr: float | None = None
        self._summary, self._evaluation = Fields(), Fields()

    def follow(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._batch.take(entry.text)
            self.bars.take(entry.text)
            evaluation = self._look_at(entry.fields)
            if entry.chore or evaluation:
                # A value that stays on every line is the last evaluation's, and no new one.
                sign = tuple(evaluation.values()) or (entry.chore, entry.fields.get(TIMESTAMP))
                self.bars.pause(sign)
                for each in self.series:
                    each.pause(sign, entry)
            if not entry.chore and self._is_a_step(entry):
                self._batch_at_the_last_step.stated = self._batch.stated
                for each in self.series:
                    each.add(entry.fields, self._epoch, self._lr)

    def complete(self, log: TrainingLog) -> None:
        """Adds to the chosen reading what the rest of the log says."""
        log.facts |= {name: value for name, value in self._evaluation.items() if math.isfinite(value)}
        if not log.steps_per_s:
            return
        for (counter, name), count in self._counts.items():
            if counter == log.fields["step"] and (per_step := count.per_step()):
                setattr(log, f"{names.counts(name)}_per_s", per_step * log.steps_per_s)
                log.fields[str(names.counts(name))] = name
        (self._batch_at_the_last_step if self._batch_at_the_last_step.stated else self._batch).add_to(log)
        if len(self._summary) == len(_SUMMARY) and not log.step_is_an_epoch:
            self._set_beside_its_summary(log, *(self._summary[name] for name in _SUMMARY))

    def _look_at(self, fields: Fields) -> Fields:
        """Notes what any entry may tell. Gives its results of an evaluation."""
        evaluation = Fields()
        for name in itertools.filterfalse(names.only_measures, fields):
            value = fields[name]
            if names.is_of_evaluation(name):
                evaluation[name] = value
            elif names.counter_kind(name) == names.EPOCHS:
                self._epoch = finite(value)
            elif names.is_a_learning_rate(name):
                self._lr = finite(value)
            elif names.counts(name) and math.isfinite(value):
                self._count(name, value, fields)
            elif name.removeprefix("train/") in _SUMMARY and 0 < value < math.inf:
                self._summary[name.removeprefix("train/")] = value
        if losses := {name: value for name, value in evaluation.items() if names.is_a_loss(name)}:
            self._evaluation = dict([next(iter(losses.items()))])
        return evaluation

    def _count(self, name: str, value: float, fields: Fields) -> None:
        for counter in self._counters & fields.keys():
            step, count = fields[counter], self._counts.get((counter, name))
            if not count or step < count.last[0]:
                count = self._counts[counter, name] = _Count((step, value), (step, value))
            count.add(step, value)

    @staticmethod
    def _set_beside_its_summary(log: TrainingLog, samples_per_s: float, steps_per_s: float) -> None:
        assert log.steps_per_s
        set_beside(log, "train_steps_per_second", steps_per_s, "steps_per_s", _COUNTS_ALL)
        # The summary's rates have 3 decimals, and an epoch's last batch may be short.
        if min(samples_per_s, steps_per_s) >= 0.05 and (not log.samples_per_s or log.scope == "per_rank"):
            batch = samples_per_s / steps_per_s
            if log.samples_per_s:
                own = log.samples_per_s / log.steps_per_s
                batch = own * max(1, round(batch / own))
            elif abs(batch - round(batch)) < 0.01 * batch:
                batch = round(batch)
            log.samples_per_s, log.scope = batch * log.steps_per_s, "global"
