"""Follows a log's step lines through repeats, restarts and pauses. Every format that has steps uses it."""

import itertools
from collections import deque
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

from stepbench.readers.logs.pace import ONLY_LONG_PAUSES, Pace, Pause, Segment
from stepbench.records import LogStep, TrainingLog

FROM_COUNTERS = "step counters and timestamps, from the first logged step on"
FROM_TIMES = "the step times that it prints, after the first"
MOST_STEPS = 10_000
"""Of a longer log, an even selection of steps is kept. The rate still covers all of them."""
CLAIM_TOLERANCE = 0.02
_REMEMBERED = 4096
"""One rank's lines may come this many steps after another's."""
_SKEW_S = 1

Clock = Literal["wall", "elapsed", "stopwatch"]
"""`elapsed` starts again with each run. So does a `stopwatch`, which also stops while nothing trains."""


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
        clock: Clock = "wall",
        pause: Pause = ONLY_LONG_PAUSES,
        stands_still_s: float | None = None,
    ) -> None:
        """`stands_still_s`: a line that comes this long after one of the same number is a further step."""
        self._clock, self._pause, self._stands_still_s = clock, pause, stands_still_s
        self._earlier, self.runs, self._signs = deque[str](maxlen=8), 1, Recent()
        self._begin()

    def _begin(self) -> None:
        self.steps, self._pace, self._seen = Selection(), Pace(self._pause), Recent()
        self._first: _Mark | None = None
        self._last: _Mark | None = None
        self.origin: float | None = None
        self.is_paused = self._is_skipped = False
        self._by_the_clock, self._shown_pauses = Pace(), Segment()
        """These two divide the clock's segments. The second has those with an evaluation or a save."""
        self._has_gaps = self._clock == "stopwatch"
        """Some of its time or its steps are not seen, so it has no whole rate."""

    def add(
        self, step: LogStep, batch: float = 0, epoch: float = 0, done: float | None = None, tokens: float = 0
    ) -> None:
        """Records a step. `done` counts the steps within the epoch, where `step.step` does not."""
        mark = _Mark((epoch, step.step if done is None else done), step.seconds)
        content = step.loss, step.step_ms, step.seconds
        if self._last and mark.place <= self._last.place and not self._stood_still(mark):
            if self._is_repeat(mark, content):
                return
            self.restart()
        if self._last and self._last.place[0] == epoch:
            self._add_a_segment(self._last, mark, step.step_ms, batch, tokens)
        elif self._last:
            self._has_gaps = True
        self._seen[mark.place] = content
        self._first, self._last = self._first or mark, mark
        self.is_paused = self._is_skipped = False
        if step.seconds is not None:
            self.origin = step.seconds if self.origin is None else self.origin
            step.seconds = round(step.seconds - self.origin, 6)
        self.steps.add(step)

    def skip_a_segment(self) -> None:
        """Leaves the next step's time out of the steady rate, though nothing has paused."""
        self._is_skipped = True

    def pause(self, sign: Hashable, time: float | None = None, has_known_steps: bool = True) -> None:
        """Notes that the next step's time includes an evaluation or a checkpoint.

        A `sign` that comes again is another rank's, and so is one whose `time` lies before the last step.
        """
        is_past = time and self._last and time < (self._last.clock or 0)
        self.is_paused |= self._signs.is_new(sign) and not is_past
        self._has_gaps |= not has_known_steps

    def restart(self) -> None:
        if self._last:
            if before := self._pace.parts().steady([]):
                self._earlier.append(f"{before.steps / before.seconds:.4g} steps/s")
            self.runs, self._signs = self.runs + 1, Recent()
            self._begin()

    def close(self, log: TrainingLog, tokens_per_step: float | None = None) -> Segment | None:
        """Puts the last run's steps and rates into the log."""
        if self.runs > 1:
            before = f"; before it: {', '.join(self._earlier)}" if self._earlier else ""
            log.notes.append(f"it holds {self.runs} runs, and the last one counts{before}")
        self.steps.put_in(log)
        parts = self._pace.parts()
        steady, whole = parts.steady(log.notes), self._whole()
        if steady:
            log.pauses = self._shown_pauses.count + sum(each.count for each in parts.pauses)
        if steady and whole:
            # Its pauses may cost less than its steps vary, and then they are no loss.
            log.whole_steps_per_s = min(each.steps / each.seconds for each in (whole, steady))
            log.paused_s = max(0, whole.seconds - whole.steps * steady.seconds / steady.steps)
        elif whole and self._shown_pauses.seconds:
            steady, log.whole_steps_per_s, log.pauses = (
                whole,
                whole.steps / whole.seconds,
                self._shown_pauses.count,
            )
            log.notes.append("an evaluation or a save lies between every two logged steps, and these count")
        if steady:
            log.steps_per_s = steady.steps / steady.seconds
            log.samples_per_s = steady.samples / steady.sampled_s if steady.sampled_s else None
            counted = steady.tokens / steady.tokens_s if steady.tokens_s else None
            log.tokens_per_s = tokens_per_step * log.steps_per_s if tokens_per_step else counted
        return steady

    def _add_a_segment(
        self, last: _Mark, mark: _Mark, step_ms: float | None, batch: float, tokens: float
    ) -> None:
        steps = mark.place[1] - last.place[1] or 1
        seconds = None if mark.clock is None or last.clock is None else mark.clock - last.clock
        if seconds is None or seconds < 0:
            self._has_gaps = True
            if seconds is not None and step_ms is None and self._clock == "stopwatch":
                self._pace = Pace(self._pause)  # Its own warm-up has ended.
        elif self.is_paused:
            work = steps * batch, 1, seconds if batch else 0, steps * tokens, seconds if tokens else 0
            self._shown_pauses.add(Segment(steps, seconds, *work))
        else:
            self._by_the_clock.add(steps, seconds, steps * batch, steps * tokens)
        own_s = seconds if step_ms is None else steps * step_ms / 1000
        if own_s is not None and not (self.is_paused or self._is_skipped):
            self._pace.add(steps, own_s, steps * batch, steps * tokens)

    def _whole(self) -> Segment | None:
        """Gives all that recurs. It leaves out a long stop that came once, with no sign of its cause."""
        parts = self._by_the_clock.parts()
        whole = parts.training.add(self._shown_pauses)
        for each in parts.recurring_pauses():
            whole.add(each)
        return whole if whole.seconds and not self._has_gaps else None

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
        if self._clock == "wall" and mark.clock and first.clock and last.clock:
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
