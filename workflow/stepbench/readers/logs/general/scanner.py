"""Goes through a log's entries once, and hands each to the series, the bars and the batch."""

import math
from collections.abc import Callable, Iterable

from stepbench.readers.logs.fields import TRAINER_SUMMARY_COUNTS, finite
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.batch import Batch
from stepbench.readers.logs.general.entries import TIMESTAMP, Entry, Fields
from stepbench.readers.logs.general.progress import Bars
from stepbench.readers.logs.general.series import Series
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import TrainingLog

_SUMMARY = ("train_samples_per_second", "train_steps_per_second")
"""Hugging Face's Trainer, and all that is built on it, ends with these."""


class LogScanner:
    def __init__(self, series: list[Series], is_a_step: Callable[[Entry], bool]) -> None:
        self.series, self.bars, self._is_a_step = series, Bars(), is_a_step
        self._batch, self._batch_at_the_last_step = Batch(), Batch()
        self._epoch: float | None = None
        self._lr: float | None = None
        self._summary, self._evaluation = Fields(), Fields()

    def scan(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            if not entry.pause_words:
                self._batch.take(entry.text)
            self.bars.take(entry.text)
            context = {name: value for name, value in entry.fields.items() if names.is_context(name)}
            self._remember(context)
            evaluation = [value for name, value in context.items() if names.is_of_evaluation(name)]
            for each in self.series:
                each.count_work(entry.fields)
            if entry.pause_words or evaluation:
                # A value that stays on every line is the last evaluation's, and no new one.
                sign = tuple(evaluation) or (entry.pause_words, entry.fields.get(TIMESTAMP))
                self.bars.pause(sign)
                for each in self.series:
                    each.pause(sign, entry)
            if not entry.pause_words and self._is_a_step(entry):
                self._batch_at_the_last_step.stated = self._batch.stated
                for each in self.series:
                    each.add(entry.fields, self._epoch, self._lr)

    def complete(self, log: TrainingLog) -> None:
        """Adds to the chosen reading what the rest of the log says."""
        log.facts |= {name: value for name, value in self._evaluation.items() if math.isfinite(value)}
        if not log.steps_per_s:
            return
        (self._batch_at_the_last_step if self._batch_at_the_last_step.stated else self._batch).add_to(log)
        if len(self._summary) == len(_SUMMARY) and not log.step_is_an_epoch:
            self._set_beside_its_summary(log, *(self._summary[name] for name in _SUMMARY))

    def _remember(self, context: Fields) -> None:
        """Keeps what holds for later steps too, since it may stand on a line of its own."""
        losses = [name for name in context if names.is_of_evaluation(name) and names.is_a_loss(name)]
        if losses:
            self._evaluation = {min(losses): context[min(losses)]}
        for name, value in context.items():
            if names.counter_kind(name) == names.EPOCHS:
                self._epoch = finite(value)
            elif names.is_a_learning_rate(name):
                self._lr = finite(value)
            elif name.removeprefix("train/") in _SUMMARY and 0 < value < math.inf:
                self._summary[name.removeprefix("train/")] = value

    @staticmethod
    def _set_beside_its_summary(log: TrainingLog, samples_per_s: float, steps_per_s: float) -> None:
        assert log.steps_per_s
        set_beside(log, "train_steps_per_second", steps_per_s, "steps_per_s", TRAINER_SUMMARY_COUNTS)
        # The summary's rates have 3 decimals, and an epoch's last batch may be short.
        if min(samples_per_s, steps_per_s) >= 0.05 and (not log.samples_per_s or log.scope == "per_rank"):
            batch = samples_per_s / steps_per_s
            if log.samples_per_s:
                own = log.samples_per_s / log.steps_per_s
                batch = own * max(1, round(batch / own))
            elif abs(batch - round(batch)) < 0.01 * batch:
                batch = round(batch)
            log.samples_per_s, log.scope = batch * log.steps_per_s, "global"
