"""Turns what a run of a race has left into its curve."""

import bisect
import itertools
import math
import statistics
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers import race_metric
from stepbench.readers.metric import MetricError
from stepbench.records import Curve, RankReport
from stepbench.records.race import CurveEnding
from stepbench.worker.protocol import WorkerReport

MOST_READINGS = 2000
"""The losses of a longer run are averaged over neighbouring steps."""


def of_workers(reports: list[WorkerReport], stored: list[RankReport], log: Path, metric: str) -> Curve:
    """The first step counts as a usual one, since its own time is mostly start-up and compiling."""
    first = max(reports, key=lambda each: len(each.steps))  # It has ended the run before the others knew.
    race = first.race
    assert race
    together = [list(filter(None, each)) for each in itertools.zip_longest(*(each.steps for each in reports))]
    later_s = [step.ms / 1000 for step in first.steps[1:]]
    seconds = list(itertools.accumulate(later_s, initial=statistics.median(later_s or [0])))
    samples = list(itertools.accumulate(_samples_of_each_step(first, stored)))
    curve = Curve([], [], [], [], seconds[-1] + race.tail_s, len(together), stopped_by=race.stopped_by)
    curve.ending = "finished" if race.has_finished else "cut"
    curve.total_steps = len(together) if race.has_finished else race.declared_steps
    curve.startup_s = first.began_s or first.build_s + first.steps[0].ms / 1000

    def add(value: float, steps: int, at_s: float) -> None:
        curve.values.append(value)
        curve.seconds.append(at_s)
        curve.steps.append(steps)
        curve.samples.append(samples[steps - 1] if steps else 0)

    if race.has_given_up or (stored[0].steps and stored[0].steps.divergence()):
        curve.ending = "diverged"
    if metric:
        for place, value in _finite_readings(log, metric, curve):
            # It was printed after so many steps, and before the end of the next.
            done = bisect.bisect_right(race.log_sizes[: len(seconds)], place)
            if not done:
                add(value, 0, 0)
            elif done < len(seconds) or race.has_finished:
                add(value, done, seconds[done] if done < len(seconds) else curve.end_s)
        return _checked(curve)
    if not any(step.has_loss for step in first.steps):
        raise InputError("no loss was seen going into a backward pass; name a printed one with `metric`")
    curve.loss_form, size = race.loss_form, math.ceil(len(together) / MOST_READINGS)
    if firsts := [step.loss for step in together[0] if step.loss is not None]:
        curve.first_loss = statistics.fmean(firsts)
    for start in range(0, len(together), size):
        part = together[start : start + size]
        if losses := [step.loss for each in part for step in each if step.loss is not None]:
            add(statistics.fmean(losses), start + len(part), seconds[start + len(part) - 1])
    return curve


def of_a_command(log: Path, metric: str, growth: list[tuple[float, int]], ending: CurveEnding) -> Curve:
    """`growth` has the seconds since the launch at which the log was seen to have each size."""
    curve = Curve([], [], [], [], growth[-1][0], ending=ending)
    for place, value in _finite_readings(log, metric, curve):
        if (seen := bisect.bisect_right(growth, place, key=lambda each: each[1])) < len(growth):
            curve.values.append(value)
            curve.seconds.append(growth[seen][0])
    return _checked(curve)


def shorten(stored: list[RankReport]) -> None:
    """Keeps the series of only the first steps, since the curve has the rest."""
    for steps in filter(None, (each.steps for each in stored)):
        for series in (steps.step_ms, steps.loss, steps.lr, steps.skipped):
            del series[steps.warmup + MOST_READINGS :]


def _samples_of_each_step(report: WorkerReport, stored: list[RankReport]) -> list[float]:
    """Scales one rank's counts to the run's own, which has all ranks and may come from its loader."""
    assert stored[0].steps
    counts = [step.samples or 1 for step in report.steps]
    timed = counts[stored[0].steps.warmup : len(stored[0].steps.step_ms)]
    factor = sum(each.work.samples for each in stored if each.work) / sum(timed)
    return [factor * each for each in counts]


def _finite_readings(log: Path, metric: str, curve: Curve) -> list[tuple[int, float]]:
    found = list(race_metric.readings(log, metric))
    if found and math.isnan(found[-1][1]):
        curve.ending = "diverged"
    return [(place, value) for place, value in found if not math.isnan(value)]


def _checked(curve: Curve) -> Curve:
    if curve.values or curve.ending == "diverged":
        return curve
    longer = ", or raise `length` until it has evaluated" if curve.ending == "cut" else ""
    raise MetricError(
        f"it printed no value of `metric` in {curve.end_s:.3g} s; give the words before the number "
        f"as it prints them{longer}"
    )
