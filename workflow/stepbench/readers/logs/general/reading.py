"""Chooses among the ways in which a log can be read, and gives no rate where they disagree."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from stepbench.errors import InputError, suggest
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.entries import Entry
from stepbench.readers.logs.general.follower import Follower
from stepbench.readers.logs.general.series import Series, Time
from stepbench.readers.logs.general.survey import Survey
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import LogFields, TrainingLog

AGREEMENT = 1.25
"""Two readings agree within this factor. A step's own timer leaves out logging and some waits."""
_MOST_COUNTERS, _MOST_TIMES = 4, 6
_OPTIONS = {
    "step": "--step-time",
    "epoch": "--step-time",
    "running mean": "--step-time",
    "interval": "--interval-time",
}
_A_BAR = "bar/"
_MOST_TRUSTED_FIRST = (
    "timestamp",
    "elapsed",
    "bar",
    "stopwatch",
    "running mean",
    "step",
    "epoch",
    "interval",
)
"""A bar has only whole seconds, but unlike a trainer's timer it misses nothing."""


class _Reading(NamedTuple):
    log: TrainingLog
    counter_kind: int
    time: Time | None
    """Is None for a progress bar, and for a counter alone."""

    @property
    def rate(self) -> float:
        return self.log.steps_per_s or 0

    def __str__(self) -> str:
        time = f" {_OPTIONS.get(self.time.kind, '--time')} '{self.time.name}'" if self.time else ""
        return f"{self.rate:.4g} steps/s with `--step '{self.log.fields['step']}'{time}`"


def read(entries: Callable[[], Iterator[Entry]], format: str, named: LogFields) -> TrainingLog | None:
    """Gives None if the entries are not those of a training. It goes through them twice."""
    is_by_bar = bool(named.step and named.step.startswith(_A_BAR))
    survey = Survey(entries(), None if is_by_bar else named.step)
    _check(named, survey, is_by_bar)
    anchor = named.loss or survey.anchor()
    is_training = (survey.shows_training or named != LogFields()) and not is_by_bar
    series = _possible_series(survey, named) if is_training else []
    follower = Follower(series, lambda entry: anchor is None or anchor in entry.fields)
    follower.follow(entries())

    readings = [_Reading(each.close(format), _kind_of(each), each.time) for each in series]
    bars = follower.bars.logs(format)
    if is_by_bar and named.step not in bars:
        raise InputError(f"has no progress bar '{named.step}'; {suggest(str(named.step), bars)}")
    if is_by_bar or named == LogFields(loss=named.loss):
        for name in [str(named.step)] if is_by_bar else follower.bars.of_training():
            readings.append(
                _Reading(bars[name], names.EPOCHS if bars[name].step_is_an_epoch else names.STEPS, None)
            )
    if log := _chosen([each for each in readings if each.log.steps]):
        follower.complete(log)
    return log


def _check(named: LogFields, survey: Survey, is_by_bar: bool) -> None:
    for name in (
        None if is_by_bar else named.step,
        named.time,
        named.step_time,
        named.interval_time,
        named.loss,
    ):
        if name and name not in survey.seen:
            known = list(survey.seen or survey.all_names)
            raise InputError(f"has no field '{name}' beside a step; {suggest(name, known[:200])}")


def _possible_series(survey: Survey, named: LogFields) -> list[Series]:
    counters = [named.step] if named.step else survey.counters()
    if named.time:
        times = [survey.clock(named.time)]
    elif named.step_time:
        times = [survey.step_time(named.step_time)]
    elif named.interval_time:
        times = [Time(named.interval_time, "interval")]
    else:
        times = sorted(survey.times(), key=_trust)[:_MOST_TIMES]
    series = []
    for counter in counters[:_MOST_COUNTERS]:
        # Beside a count of epochs, a step's time says nothing, and the reverse.
        unfit = ("step", "running mean") if names.counter_kind(counter) == names.EPOCHS else ("epoch",)
        fitting: list[Time | None] = [
            time for time in times if time.kind not in unfit or time.name == named.step_time
        ]
        series += [
            Series(counter, time, named.loss or survey.loss(), survey.work()) for time in fitting or [None]
        ]
    return series


def _kind_of(series: Series) -> int:
    """A counter whose name says nothing is one that the user has named."""
    kind = names.counter_kind(series.counter)
    return names.STEPS if kind is None else kind


def _trust(time: Time | None) -> int:
    return _MOST_TRUSTED_FIRST.index(time.kind if time else "bar")


def _chosen(readings: list[_Reading]) -> TrainingLog | None:
    if not (timed := [each for each in readings if each.rate]):
        return _without_a_rate(readings)
    best_kind = min(each.counter_kind for each in timed)
    timed = [each for each in timed if each.counter_kind == best_kind]
    best = min(timed, key=lambda each: (_trust(each.time), -each.log.logged_steps))
    log = best.log
    rivals = [each for each in timed if not _agree(each, best) and not _is_explained(each, best, timed)]
    if rivals:
        log.notes.append(f"it gives no rate of training: it can be read as {best}, or as {rivals[0]}")
        log.steps_per_s = log.whole_steps_per_s = log.samples_per_s = log.tokens_per_s = log.paused_s = None
        return log
    if not any(step.loss is not None for step in log.steps):
        with_losses = (
            each for each in readings if each.counter_kind == best_kind and "loss" in each.log.fields
        )
        if other := next(with_losses, None):
            log.steps, log.thinned_steps = other.log.steps, other.log.thinned_steps
    timers = (each for each in timed if each.time and not each.time.is_a_clock and _agree(each, best))
    if (timer := next(timers, best)).time and _trust(timer.time) > _trust(best.time):
        why = "a trainer's timer may cover other work, or other steps, than the clock"
        set_beside(log, f"rate by `{timer.time.name}`", timer.rate, "steps_per_s", why)
    _say_what_a_step_is(
        log, best_kind, is_confirmed=timer is not best or not (best.time and best.time.is_a_clock)
    )
    return log


def _say_what_a_step_is(log: TrainingLog, kind: int, is_confirmed: bool) -> None:
    """`is_confirmed` says that the log also gives the time of one such step."""
    counted = log.steps[-1].step - log.steps[0].step
    is_always_evaluated = log.pauses == counted and log.paused_s is None
    # A script gives TensorBoard any number as the step. Keras and ultralytics give it the epoch.
    if log.format == "tensorboard" and (
        is_always_evaluated or log.fields.get("loss", "").startswith("epoch_")
    ):
        log.step_is_an_epoch = True
    if log.step_is_an_epoch:
        log.notes.append("it counts only epochs, so a step here is an epoch")
    elif kind == names.CALLS:
        log.notes.append(
            "W&B's `_step` counts the calls of its `log`, which may not be the steps of training"
        )
    elif log.fields["step"] == names.BRACKETS and not is_confirmed and counted >= log.logged_steps:
        log.notes.append("its counter has no name, and is taken as steps; some scripts count samples there")
    elif log.format == "tensorboard":
        log.basis += "; a step is whatever the script counted as one"


def _agree(one: _Reading, other: _Reading) -> bool:
    return abs(math.log(one.rate / other.rate)) <= math.log(AGREEMENT)


def _is_explained(rival: _Reading, best: _Reading, timed: list[_Reading]) -> bool:
    """Says whether the rival's time can be read in another way too, which agrees with a different field."""
    if not rival.time or (best.time and best.time.name == rival.time.name):
        return False
    return any(each.log.fields == rival.log.fields and _agree(each, best) for each in timed)


def _without_a_rate(readings: list[_Reading]) -> TrainingLog | None:
    if not (several := [each for each in readings if each.log.logged_steps > 1]):
        return None
    best = min(several, key=lambda each: (each.counter_kind, each.time is None, -each.log.logged_steps))
    why = (
        "it has too few steps with times"
        if best.time or best.log.fields["step"].startswith(_A_BAR)
        else "none of its fields has the name of a time; `--time` or `--step-time` names one"
    )
    best.log.notes.append(f"it gives no rate of training: {why}")
    return best.log
