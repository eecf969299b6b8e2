"""Chooses among the ways in which a log can be read, and gives no rate where they disagree."""

from collections.abc import Callable, Iterator
from typing import get_args

from stepbench.errors import InputError, suggest
from stepbench.readers.files import NoSuchField
from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.candidates import (
    Candidate,
    doubt_of_its_counter,
    doubt_of_its_time,
    with_a_confirmed_format,
)
from stepbench.readers.logs.general.entries import Entry
from stepbench.readers.logs.general.field_stats import FieldStats
from stepbench.readers.logs.general.scanner import LogScanner
from stepbench.readers.logs.general.series import Series, Time
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import LogFields, TrainingLog
from stepbench.records.log import TimeFormat

_MOST_COUNTERS, _MOST_TIMES = 4, 6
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


def read(entries: Callable[[], Iterator[Entry]], format: str, named: LogFields) -> TrainingLog | None:
    """Gives None if the entries are not those of a training. It goes through them twice."""
    is_by_bar = bool(named.step and named.step.startswith(_A_BAR))
    stats = FieldStats(entries(), None if is_by_bar else named.step)
    _check(named, stats, is_by_bar)
    anchor = named.loss or stats.anchor()
    is_training = (stats.shows_training or named != LogFields()) and not is_by_bar
    series = _possible_series(stats, named) if is_training else []
    scanner = LogScanner(series, lambda entry: anchor is None or anchor in entry.fields)
    scanner.scan(entries())

    candidates = [Candidate(each.close(format), _kind_of(each), each.time, each.strides) for each in series]
    bars = scanner.bars.logs(format)
    if is_by_bar and named.step not in bars:
        raise NoSuchField(f"has no progress bar '{named.step}'; {suggest(str(named.step), bars)}")
    if is_by_bar or named == LogFields(loss=named.loss):
        for name in [str(named.step)] if is_by_bar else scanner.bars.of_training():
            candidates.append(
                Candidate(bars[name], names.EPOCHS if bars[name].step_is_an_epoch else names.STEPS)
            )
    if log := _chosen([each for each in candidates if each.log.steps], stats, named):
        scanner.complete(log)
    return log


def _check(named: LogFields, stats: FieldStats, is_by_bar: bool) -> None:
    if is_by_bar and named.count_per_step:
        raise InputError("is to be read by a progress bar, which `--count-per-step` cannot divide")
    for name in (
        None if is_by_bar else named.step,
        named.time,
        named.step_time,
        named.interval_time,
        named.loss,
    ):
        if name and name not in stats.seen:
            known = list(stats.seen or stats.all_names)
            raise NoSuchField(f"has no field '{name}' beside a step; {suggest(name, known[:200])}")


def _possible_series(stats: FieldStats, named: LogFields) -> list[Series]:
    counters = [named.step] if named.step else stats.counters()
    if named.time:
        times = [stats.clock(named.time)]
    elif named.step_time:
        times = [stats.step_time(named.step_time)]
    elif named.interval_time:
        times = [Time(named.interval_time, "interval")]
    else:
        times = sorted(stats.times(), key=_trust)[:_MOST_TIMES]
    times = [each for time in times for each in _in_each_format(time, stats, named.time_format)]
    series = []
    for counter in counters[:_MOST_COUNTERS]:
        # Beside a count of epochs, a step's time says nothing, and the reverse.
        unfit = ("step", "running mean") if names.counter_kind(counter) == names.EPOCHS else ("epoch",)
        fitting: list[Time | None] = [
            time for time in times if time.kind not in unfit or time.name == named.step_time
        ]
        series += [
            Series(counter, time, named.loss or stats.loss(), stats.work(), named.count_per_step or 1)
            for time in fitting or [None]
        ]
    return series


def _in_each_format(time: Time, stats: FieldStats, named: TimeFormat | None) -> list[Time]:
    if not stats.has_only_two_parts(time.name):
        return [time]
    return [time._replace(format=each) for each in ([named] if named else get_args(TimeFormat))]


def _kind_of(series: Series) -> int:
    """A counter whose name says nothing is one that the user has named."""
    kind = names.counter_kind(series.counter)
    return names.STEPS if kind is None else kind


def _trust(time: Time | None) -> int:
    return _MOST_TRUSTED_FIRST.index(time.kind if time else "bar")


def _chosen(candidates: list[Candidate], stats: FieldStats, named: LogFields) -> TrainingLog | None:
    if not (timed := [each for each in candidates if each.rate]):
        return _without_a_rate(candidates)
    best_kind = min(each.counter_kind for each in timed)
    timed = [each for each in timed if each.counter_kind == best_kind]
    if confirmed := with_a_confirmed_format(timed):
        timed = [each for each in timed if each in confirmed or not each.has_two_parts]
    best = min(timed, key=lambda each: (_trust(each.time), -each.log.logged_steps))
    log = best.log
    if stats.tracker == "TensorBoard" and not named.count_per_step and _is_logged_by_epoch(log):
        log.step_is_an_epoch = True
    if why := _why_ambiguous(best, timed, stats, named):
        log.clear_rates()
        log.notes.append(f"it gives no rate of training: {why}")
        return log
    if not any(step.loss is not None for step in log.steps):
        with_losses = (
            each for each in candidates if each.counter_kind == best_kind and "loss" in each.log.fields
        )
        if other := next(with_losses, None):
            log.steps, log.thinned_steps = other.log.steps, other.log.thinned_steps
    timers = (each for each in timed if each.time and not each.time.is_a_clock and each.agrees_with(best))
    if (timer := next(timers, best)).time and _trust(timer.time) > _trust(best.time):
        why = "a trainer's timer may cover other work, or other steps, than the clock"
        set_beside(log, f"rate by `{timer.time.name}`", timer.rate, "steps_per_s", why)
    if log.step_is_an_epoch:
        log.notes.append("it counts only epochs, so a step here is an epoch")
    return log


def _is_logged_by_epoch(log: TrainingLog) -> bool:
    """Keras and ultralytics give TensorBoard the epoch as its step."""
    is_always_evaluated = log.pauses == log.steps[-1].step - log.steps[0].step and log.paused_s is None
    return is_always_evaluated or log.fields.get("loss", "").startswith("epoch_")


def _why_ambiguous(
    best: Candidate, timed: list[Candidate], stats: FieldStats, named: LogFields
) -> str | None:
    if not named.time_format and (why := doubt_of_its_time(best, timed)):
        return why
    if best.time and not named.time and stats.may_count_days(best.time.name):
        return (
            f"`{best.time.name}` may count days, as a spreadsheet's dates do; save them as "
            f"2025-01-31 10:00:00, or give `--time '{best.time.name}'` if it counts seconds"
        )
    if not (named.step or named.count_per_step) and (why := doubt_of_its_counter(best, timed, stats)):
        return why
    rivals = (each for each in timed if not each.agrees_with(best) and not _is_explained(each, best, timed))
    return next((f"it can be read as {best}, or as {rival}" for rival in rivals), None)


def _is_explained(rival: Candidate, best: Candidate, timed: list[Candidate]) -> bool:
    """Says whether the rival's time can be read in another way too, which agrees with a different field."""
    if not rival.time or (best.time and best.time.name == rival.time.name):
        return False
    return any(each.log.fields == rival.log.fields and each.agrees_with(best) for each in timed)


def _without_a_rate(candidates: list[Candidate]) -> TrainingLog | None:
    if not (several := [each for each in candidates if each.log.logged_steps > 1]):
        return None
    best = min(several, key=lambda each: (each.counter_kind, each.time is None, -each.log.logged_steps))
    why = (
        "it has too few steps with times"
        if best.time or best.log.fields["step"].startswith(_A_BAR)
        else "none of its numbers has the name of a time, and no date begins with its year; "
        "`--time` or `--step-time` names a field"
    )
    best.log.notes.append(f"it gives no rate of training: {why}")
    return best.log
