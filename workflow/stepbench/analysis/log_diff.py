"""Compares two runs that have already happened, by their logs."""

import bisect
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stepbench.records import TrainingLog
from stepbench.records.log import WorkUnit

_SMOOTHED_SHARE = 0.05
"""A loss is the mean of this share of the logged ones around it."""
_OTHER_BATCH = 0.02


class LossPoint(NamedTuple):
    step: float
    seconds: float | None
    """Counts from the first logged step."""
    loss: float


@dataclass(frozen=True)
class LoggedRun:
    name: str
    log: TrainingLog

    @cached_property
    def losses(self) -> list[LossPoint]:
        """Gives its losses on a step count and a clock that keep rising, where the log's own start again."""
        steps, rate = self.log.steps, self.log.steps_per_s
        if not steps:
            return []
        places = [(float(steps[0].step), 0.0)]
        for before, step in itertools.pairwise(steps):
            gap = step.step - before.step if step.step > before.step else max(1, step.step)
            if step.seconds is not None and before.seconds is not None and step.seconds >= before.seconds:
                gap_s = step.seconds - before.seconds
            else:
                gap_s = gap / rate if rate else 0
            places.append((places[-1][0] + gap, places[-1][1] + gap_s))
        return [
            LossPoint(number, seconds if rate else None, step.loss)
            for (number, seconds), step in zip(places, steps, strict=True)
            if step.loss is not None
        ]

    @property
    def step_name(self) -> str:
        return "epoch" if self.log.step_is_an_epoch else "step"

    @property
    def may_have_diverged(self) -> bool:
        """Says whether its last steps have no loss, for far longer than it usually goes without one."""
        has_one = [step.loss is not None for step in self.log.steps]
        return any(has_one) and has_one[::-1].index(True) > 3 * len(has_one) / sum(has_one)

    def smoothed(self, half_width: float, last_step: float = math.inf) -> list[LossPoint]:
        """Averages each loss over the steps that lie within `half_width` of it, or less near the start."""
        losses = [each for each in self.losses if each.step <= last_step]
        steps = [each.step for each in losses]
        sums = [0, *itertools.accumulate(each.loss for each in losses)]
        found = []
        for each in losses:
            reach = min(half_width, each.step - steps[0])
            first, end = (
                bisect.bisect_left(steps, each.step - reach),
                bisect.bisect_right(steps, each.step + reach),
            )
            found.append(each._replace(loss=(sums[end] - sums[first]) / (end - first)))
        return found


@dataclass(frozen=True)
class LogDiff:
    old: LoggedRun
    new: LoggedRun

    @property
    def runs(self) -> tuple[LoggedRun, LoggedRun]:
        return self.old, self.new

    @cached_property
    def unit(self) -> WorkUnit | None:
        """Gives the finest unit of work in which both logs have a rate that means the same."""
        logs = self.old.log, self.new.log
        is_alike: dict[WorkUnit, bool] = {
            "tokens": True,
            "samples": logs[0].scope == logs[1].scope,
            "steps": logs[0].step_is_an_epoch == logs[1].step_is_an_epoch,
        }
        return next(
            (
                unit
                for unit, alike in is_alike.items()
                if alike and all(run.log.rate(unit) for run in self.runs)
            ),
            None,
        )

    @property
    def speedup(self) -> float | None:
        return _ratio(*(run.log.rate(self.unit) for run in self.runs)) if self.unit else None

    @property
    def whole_speedup(self) -> float | None:
        return _ratio(*(run.log.whole_rate(self.unit) for run in self.runs)) if self.unit else None

    @cached_property
    def curves(self) -> list[list[LossPoint]]:
        """Gives both runs' losses, smoothed over equally many steps. It is empty unless both have some."""
        if not all(len(run.losses) > 1 for run in self.runs):
            return []
        return [run.smoothed(self._half_width) for run in self.runs]

    @property
    def _half_width(self) -> float:
        return _SMOOTHED_SHARE / 2 * min(run.losses[-1].step - run.losses[0].step for run in self.runs)

    @property
    def step_name(self) -> str:
        return "epoch" if all(run.log.step_is_an_epoch for run in self.runs) else "step"

    @property
    def at_the_last_shared_step(self) -> tuple[float, float, float] | None:
        """Gives that step, and each run's loss there."""
        if not self.curves:
            return None
        step = min(curve[-1].step for curve in self.curves)
        if (
            step < max(curve[0].step for curve in self.curves)
            or self.old.log.step_is_an_epoch != self.new.log.step_is_an_epoch
        ):
            return None
        old, new = (run.smoothed(self._half_width, step)[-1].loss for run in self.runs)
        return step, old, new

    @property
    def at_a_shared_loss(self) -> tuple[float, LossPoint, LossPoint] | None:
        """Gives the higher of the two last losses, and where each run first reached it."""
        if not self.curves:
            return None
        level = max(curve[-1].loss for curve in self.curves)
        old, new = (next((each for each in curve if each.loss <= level), curve[0]) for curve in self.curves)
        return (level, old, new) if old.seconds and new.seconds else None

    @property
    def warnings(self) -> list[str]:
        found = [f"{run.name}: {note}." for run in self.runs for note in run.log.notes]
        for run in (each for each in self.runs if each.may_have_diverged):
            last = run.losses[-1].step
            found.append(
                f"{run.name} logs no finite loss after {run.step_name} {last:,.0f}, and may have diverged."
            )
        if len(losses := {run.log.fields.get("loss") for run in self.runs} - {None}) > 1:
            found.append(f"The losses have different names: {' and '.join(sorted(map(str, losses)))}.")
        if self.unit == "steps" and self.step_name == "step":
            found.append(
                "The logs do not both give their batch, so this holds only if a step does equal work in both."
            )
        elif self.unit == "samples" and self.old.log.scope == "per_rank":
            found.append("The logs count one rank's samples, so this holds only for equal numbers of ranks.")
        steps = _ratio(*(run.log.rate("steps") for run in self.runs))
        counts_steps = not any(run.log.step_is_an_epoch for run in self.runs)
        if counts_steps and steps and self.speedup and abs(self.speedup / steps - 1) > _OTHER_BATCH:
            found.append(f"A new step holds {self.speedup / steps:.3g} times the {self.unit} of an old one.")
        if (
            self.curves
            and abs(self.curves[0][0].step - self.curves[1][0].step) > 0.1 * self.curves[0][-1].step
        ):
            found.append("The logs begin at different steps, and each one's time counts from its own first.")
        return found


def _ratio(old: float | None, new: float | None) -> float | None:
    return new / old if old and new else None
