"""tqdm's progress bars. Their own rate is smoothed, so the count and the elapsed time are used."""

import re
from typing import NamedTuple

from stepbench.readers.logs.fields import clock_seconds
from stepbench.readers.logs.pace import ANY_PAUSE
from stepbench.readers.logs.step_log import MOST_STEPS, Recent, StepLog
from stepbench.records import LogStep, TrainingLog

_DRAWING, _COUNTS = r"\|[^|\n]{0,400}\|", r" *(?P<done>\d{1,12})/(?P<total>\d{1,12}) +"
_CLOCK = r"(?:\d{1,4}:)?\d\d?:\d\d"
BAR = rf"\d+%{_DRAWING}{_COUNTS}\[(?P<elapsed>{_CLOCK})<"
"""Matches tqdm's bar, up to its elapsed time."""
ANY_BAR = re.compile(
    rf"(?<!\d)\d{{1,3}}%(?:{_DRAWING}|[ ━╸─]{{0,80}}){_COUNTS}"
    rf"(?:\[|(?:[\d.]+(?:it/s|s/it) )? ?)(?P<elapsed>{_CLOCK}|\d{{1,2}}\.\d(?=s(?!/)))"
    r"(?P<rest>(?:[<,][^\]\n]{0,1000}\])?)"
)
"""Matches ultralytics' own bar too, and all that stands in a bar's brackets."""
FROM_BARS = "its progress bar's counts and times, from the first step on"
_REDRAW_S = 0.1
_TOLERANCE = 0.02
_LEAST_EPOCHS_S = 20


class Draw(NamedTuple):
    done: int
    total: int
    elapsed_s: int

    @classmethod
    def of(cls, found: re.Match[str]) -> "Draw":
        return cls(int(found["done"]), int(found["total"]), int(clock_seconds(found["elapsed"])))


class Bar:
    """Times steps by a tqdm bar. Its clock has whole seconds, so each one's first draw is nearly exact."""

    def __init__(self, has_epochs: bool = False) -> None:
        self._has_epochs = has_epochs
        self.step_log = StepLog("elapsed", ANY_PAUSE)
        self._last: tuple[int, Draw] | None = None
        self._firsts, self._is_adrift = Recent(), True
        self._is_fresh = False
        """Whether the bar has stood at zero since its last new draw."""
        self._before = 0
        """The steps of earlier epochs."""
        self._ends: dict[int, Draw] = {}
        """The last draw of each epoch that has ended."""

    @property
    def last(self) -> Draw:
        return self._last[1] if self._last else Draw(0, 1, 0)

    def draw(self, draw: Draw, epoch: int = 0) -> None:
        self._is_fresh |= not draw.done
        if draw.done == draw.total and len(self._ends) < MOST_STEPS:
            self._ends[epoch] = draw
        if not draw.done or not self._firsts.is_new((epoch, draw)):
            return
        last_epoch, last = self._last or (-1, self.last)
        is_fresh, self._is_fresh = self._is_fresh or draw.done == 1, False
        if epoch > last_epoch:
            self._before += last.done
        elif is_fresh and (epoch, draw.done) < (last_epoch, last.done):
            self.step_log.restart()
            self._before, last_epoch = 0, -1
        elif (epoch, draw.done) <= (last_epoch, last.done):
            if (epoch, draw.done) == (last_epoch, last.done) and draw.elapsed_s > last.elapsed_s + 1:
                self.step_log.pause((epoch, draw.done))  # it is drawn again after an evaluation
                self._last = epoch, draw
            return
        self._last = epoch, draw
        if not (gap_s := draw.elapsed_s - last.elapsed_s if epoch == last_epoch else -1):
            return
        # After the start or a pause, the last draw lay anywhere in its second.
        is_adrift = self._is_adrift
        self._is_adrift = self.step_log.is_paused or not 0 < gap_s <= ANY_PAUSE.seconds
        if gap_s == 1 and is_adrift:
            self.step_log.skip_a_segment()
        self.step_log.add(LogStep(self._before + draw.done, draw.elapsed_s), epoch=epoch, done=draw.done)

    def note(self, loss: float | None, lr: float | None = None) -> None:
        if step := self.step_log.steps.last:
            step.loss, step.lr = loss, lr

    def close(self, log: TrainingLog, batch: float | None) -> None:
        if not (steady := self.step_log.close(log)) or not log.steps_per_s:
            self._close_by_its_epochs(log)
            return
        log.samples_per_s, log.basis = batch * log.steps_per_s if batch else None, FROM_BARS
        if (doubt := min(1, max(_REDRAW_S, 1 / log.steps_per_s)) / steady.seconds) > _TOLERANCE:
            log.notes.append(f"its progress bar gives whole seconds, so the rate may be off by {doubt:.0%}")

    def _close_by_its_epochs(self, log: TrainingLog) -> None:
        """A notebook, or a log that was copied from a terminal, keeps only each bar's last draw."""
        epochs = list(self._ends.values())[len(self._ends) > 1 :]
        if (elapsed_s := sum(each.elapsed_s for each in epochs)) >= _LEAST_EPOCHS_S and self._has_epochs:
            log.steps_per_s, log.basis = (
                sum(each.done for each in epochs) / elapsed_s,
                "its epochs' last bars",
            )
            log.notes.append(
                "it has only the last bar of each epoch, which may count the epoch's start and validation"
            )
