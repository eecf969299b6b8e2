"""Divides the time that a survey has measured among phases and lines, by the stacks that it has sampled."""

import itertools
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from stepbench.programs import call_trees
from stepbench.programs.chores import SplitStep
from stepbench.records import ChoreKind, Survey
from stepbench.records.diagnosis import Part
from stepbench.worker.diagnosis.protocol import Line, Phase, Sample

_STRETCHES, _LEAST_SAMPLED_MS = 5, 400
_LEAST_LINE_SHARE = 0.03
_WAITS_FOR_RANKS = ("backward", "communication")
_STANDS_OUT = 0.15
"""A rank holds the others up if its own work is longer than theirs by this share of the step."""


@dataclass(frozen=True)
class SampledRank:
    samples: list[Sample]
    in_helpers: list[Sample]
    """Holds the samples of the loaders' workers, and of the threads that the ranks wait for."""
    steps: dict[int, SplitStep]
    in_full: list[int]
    """Lists the indexes of the steps that were neither fast-forwarded nor slowed by us."""
    survey: Survey
    plain_ms: float

    def phases(self) -> list[Part]:
        found = [self._phase(phase) for phase in {each.phase for each in self._plain}]
        return sorted(found, key=lambda part: -part.ms)

    def lines(self) -> list[Part]:
        found = []
        for phase in {each.phase for each in self._plain}:
            times = call_trees.times_of((each for each in self._plain if each.phase == phase), self._scale)
            spots = call_trees.hot_spots(times, _LEAST_LINE_SHARE * self.plain_ms)
            # One line may be reached by several calls.
            for line in {calls[-1] for calls in spots}:
                stacks = {stack for calls, own in spots.items() if calls[-1] == line for stack in own}
                found.append(self._line(phase, line, stacks))
        return sorted(found, key=lambda part: -part.ms)

    def layers_ms(self) -> dict[str, float]:
        times = Counter[str]()
        for sample in (each for each in self._plain if each.layer):
            times[sample.layer] += self._scale * sample.ms  # type: ignore[assignment]
        return dict(times.most_common())

    def between_graphs_ms(self, line: Line | None = None) -> float:
        """Gives the time of a step that compiled code spends outside its graphs, in all or in that line."""
        between = (each for each in self._plain if each.is_between_graphs)
        own = (each for each in between if not line or any(call[:2] == line[:2] for call in each.lines))
        return self._scale * sum(each.ms for each in own)

    def chore(self, kind: ChoreKind, ms: float) -> Part:
        if kind == "growth":
            late = [place for place in self.in_full if not self.steps[place].chores_ms][-_STRETCHES:]
            return Part(kind, ms, [], call_trees.main_line(self._beyond_the_plain(late)))
        costs = {place: step.chores_ms[kind] for place, step in self.steps.items() if kind in step.chores_ms}
        own = [place for place, cost in costs.items() if cost == max(self.steps[place].chores_ms.values())]
        usual = {line for sample in self._plain for line in sample.lines}
        times = self._beyond_the_plain(own or list(costs))
        if kind == "saving":  # Its stacks are known, and a short one would drown in the noise of the step.
            times = call_trees.times_of(
                each for each in self.samples if each.phase == "chore" and each.step in costs
            )
        line = call_trees.main_line(times, usual)
        mean_cost = statistics.fmean(costs.values()) if costs else 0
        readings = [ms * cost / mean_cost for cost in costs.values()] if mean_cost else []
        return Part(kind, ms, readings, self._in_helpers("chore") or line if kind == "epochs" else line)

    @property
    def has_enough_samples(self) -> bool:
        """It goes by their time, since one sample stands for the whole of a long call."""
        return sum(each.ms for each in self._plain) >= _LEAST_SAMPLED_MS

    @property
    def own_work_share(self) -> float:
        """Gives the share of the plain step in which it cannot be waiting for another rank."""
        own_ms = sum(each.ms for each in self._plain if each.phase not in _WAITS_FOR_RANKS)
        return self._scale * own_ms / self.plain_ms

    @cached_property
    def _plain_steps(self) -> list[int]:
        timed = range(self.survey.warmup, self.survey.real_steps)
        timed = first_steps(self.steps, self.survey) if self.survey.grew_by > 1 else timed
        return [place for place in timed if not self.steps[place].chores_ms] or list(timed)

    @cached_property
    def _plain(self) -> list[Sample]:
        places = set(self._plain_steps)
        return [each for each in self.samples if each.step in places and each.phase != "chore"]

    @cached_property
    def _stretches(self) -> list[list[Sample]]:
        steps = self._plain_steps
        stretch_of = {place: _STRETCHES * number // len(steps) for number, place in enumerate(steps)}
        stretches = ([each for each in self._plain if stretch_of[each.step] == n] for n in range(_STRETCHES))
        return [each for each in stretches if each]

    @cached_property
    def _scale(self) -> float:
        """Turns the time of plain samples into time for each step, so that all add up to the plain step."""
        return self.plain_ms / (sum(each.ms for each in self._plain) or 1)

    def _phase(self, phase: Phase) -> Part:
        own = call_trees.main_line(call_trees.times_of(each for each in self._plain if each.phase == phase))
        return self._part(phase, self._in_helpers(phase) or own, lambda sample: sample.phase == phase)

    def _line(self, phase: Phase, line: Line, stacks: set[call_trees.Calls]) -> Part:
        return self._part(phase, line, lambda sample: sample.phase == phase and tuple(sample.lines) in stacks)

    def _part(self, phase: Phase, line: Line | None, counts: Callable[[Sample], bool]) -> Part:
        def ms_in(samples: list[Sample]) -> float:
            return (
                self.plain_ms
                * sum(each.ms for each in samples if counts(each))
                / sum(each.ms for each in samples)
            )

        return Part(phase, ms_in(self._plain), list(map(ms_in, self._stretches)), line)

    def _in_helpers(self, phase: Phase) -> Line | None:
        return call_trees.main_line(
            call_trees.times_of(each for each in self.in_helpers if each.phase == phase)
        )

    def _beyond_the_plain(self, places: list[int]) -> call_trees.Times:
        """Gives the time that each stack takes in those steps, beyond what it takes in plain ones."""
        wanted = set(places)
        usual = call_trees.times_of(self._plain, self._scale * len(wanted.intersection(self.in_full)))
        times = call_trees.times_of(each for each in self.samples if each.step in wanted)
        return {calls: ms - usual.get(calls, 0) for calls, ms in times.items() if ms > usual.get(calls, 0)}


def first_steps(steps: dict[int, SplitStep], survey: Survey) -> range:
    """Gives the steps of the first second. Where the step keeps growing, only these are plain."""
    timed = range(survey.warmup, survey.real_steps)
    elapsed_ms = itertools.accumulate(steps[place].plain_ms for place in timed)
    return timed[: max(_STRETCHES, sum(ms < 1000 for ms in elapsed_ms))]


def slow_rank(ranks: list[SampledRank]) -> int | None:
    shares = [each.own_work_share for each in ranks]
    slowest = shares.index(max(shares))
    others = shares[:slowest] + shares[slowest + 1 :]
    return slowest if others and shares[slowest] - statistics.median(others) > _STANDS_OUT else None
