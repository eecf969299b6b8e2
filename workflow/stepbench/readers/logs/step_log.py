"""Follows a log's step lines through repeats, restarts and pauses. Every format that has steps uses it."""

import itertools
from collections import deque
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

from stepbench.readers.logs.pace import ONLY_LONG_PAUSES, Pace, Pause, Stretch
from stepbench.records import LogStep, TrainingLog

FROM_COUNTERS = "step counters and timestamps, from the first logged step on"
FROM_TIMES = "the step times that it prints, after the first"
MOST_STEPS = 10_000
"""Of a longer log, an even selection of steps is kept. The rate still covers all of them."""
CLAIM_TOLERANCE = 0.02
_REMEMBERED = 4096
"""One rank's lines may come this many steps after another's."""
_SKEW_S = 1


class Recent(dict[Any, Any]):
    """A dict that forgets its oldest entries."""

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, value)
        for old in list(itertools.islice(self, _REMEMBERED)) if len(self) >= 2 * _REMEMBERED else ():
            del self[old]

    def is_new(self, key: Hashable) -> bool:
        if key in self:
            return False
        self[key] = True
        return True


class Selection:
    """Keeps every step, or in a long log every second, fourth and so on, and always the last."""

    def __init__(self) -> None:
        self.last: LogStep | None = None
        self._kept: list[LogStep] = []
        self._count, self._stride = 0, 1

    def add(self, step: LogStep) -> None:
        if self._count % self._stride == 0:
            self._kept.append(step)
        if len(self._kept) > MOST_STEPS:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        self.last, self._count = step, self._count + 1

    def put_in(self, log: TrainingLog) -> None:
        log.steps = list(self._kept)
        if self.last and self._kept[-1] is not self.last:
            log.steps.append(self.last)
        log.thinned_steps = self._count - len(log.steps)


class _Mark(NamedTuple):
    place: tuple[float, float]
    """The epoch, and the steps taken in it."""
    clock: float | None


class StepLog:
    """Collects steps, timed by their own `step_ms` or else the change in `seconds`. The first is untimed."""

    def __init__(
        self,
        clock: Literal["wall", "stopwatch"] = "wall",
        pause: Pause = ONLY_LONG_PAUSES,
        stands_still_s: float | None = None,
    ) -> None:
        """`stands_still_s`: a line that comes this long after one of the same number is a further step."""
        self._is_wall, self._pause, self._stands_still_s = clock == "wall", pause, stands_still_s
        self._earlier, self._runs, self._signs = deque[str](maxlen=8), 1, Recent()
        self._begin()

    def _begin(self) -> None:
        self.steps, self._pace, self._seen = Selection(), Pace(self._pause), Recent()
        self._first: _Mark | None = None
        self._last: _Mark | None = None
        self.origin: float | None = None
        self.is_paused = False

    def add(self, step: LogStep, batch: float = 0, epoch: float = 0, done: float | None = None) -> None:
        """Records a step. `done` counts the steps within the epoch, where `step.step` does not."""
        mark = _Mark((epoch, step.step if done is None else done), step.seconds)
        content = step.loss, step.step_ms, step.seconds
        if self._last and mark.place <= self._last.place and not self._stood_still(mark):
            if self._is_repeat(mark, content):
                return
            self.restart()
        if (last := self._last) and last.place[0] == epoch and not self.is_paused:
            steps = mark.place[1] - last.place[1] or 1
            if step.step_ms is not None:
                self._pace.add(steps, steps * step.step_ms / 1000, steps * batch)
            elif mark.clock is not None and last.clock is not None:
                if mark.clock < last.clock and not self._is_wall:  # its own warm-up has ended
                    self._pace = Pace(self._pause)
                self._pace.add(steps, mark.clock - last.clock, steps * batch)
        self._seen[mark.place] = content
        self._first, self._last, self.is_paused = self._first or mark, mark, False
        if step.seconds is not None:
            self.origin = step.seconds if self.origin is None else self.origin
            step.seconds = round(step.seconds - self.origin, 6)
        self.steps.add(step)

    def pause(self, sign: Hashable, time: float | None = None) -> None:
        """Notes that the next step's time includes an evaluation or a checkpoint.

        A `sign` that comes again is another rank's, and so is one whose `time` lies before the last step.
        """
        is_past = time and self._last and time < (self._last.clock or 0)
        self.is_paused |= self._signs.is_new(sign) and not is_past

    def restart(self) -> None:
        if self._last:
            if before := self._pace.steady([]):
                self._earlier.append(f"{before.steps / before.seconds:.4g} steps/s")
            self._runs, self._signs = self._runs + 1, Recent()
            self._begin()

    def close(self, log: TrainingLog, tokens_per_step: float | None = None) -> Stretch | None:
        """Puts the last run's steps and rates into the log."""
        if self._runs > 1:
            before = f"; before it: {', '.join(self._earlier)}" if self._earlier else ""
            log.notes.append(f"it holds {self._runs} runs, and the last one counts{before}")
        self.steps.put_in(log)
        if steady := self._pace.steady(log.notes):
            log.steps_per_s = steady.steps / steady.seconds
            log.samples_per_s = steady.samples / steady.sampled_s if steady.sampled_s else None
            log.tokens_per_s = tokens_per_step * log.steps_per_s if tokens_per_step else None
        return steady

    def _stood_still(self, mark: _Mark) -> bool:
        last, least_s = self._last, self._stands_still_s
        assert last
        return bool(least_s and mark.place == last.place and (mark.clock or 0) - (last.clock or 0) > least_s)

    def _is_repeat(self, mark: _Mark, content: object) -> bool:
        """Says whether a line is another rank's or a duplicate, and not the start of another run."""
        first, last = self._first, self._last
        assert first and last
        if mark.place == last.place or self._seen.get(mark.place) == content:
            return True
        if self._is_wall and mark.clock and first.clock and last.clock:
            return first.clock - _SKEW_S <= mark.clock <= last.clock + _SKEW_S
        # A line of this run that was lost the first time.
        return mark.place not in self._seen and mark.place > next(iter(self._seen))


def set_beside(log: TrainingLog, name: str, claimed: float | None, rate: str, why: str) -> None:
    """Shows the log's own figure for one of its rates, and where they differ, why."""
    if not claimed:
        return
    log.facts[name], ours = claimed, getattr(log, rate)
    if ours and abs(claimed / ours - 1) > CLAIM_TOLERANCE:
        unit = rate.replace("_per_", "/")
        log.notes.append(f"it trained at {ours:.5g} {unit}, and its own {name} is {claimed:.5g}: {why}")
