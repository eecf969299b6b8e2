"""Runs a command of a race. It notes when each part of the output came, and ends the command in time."""

import json
import time
from pathlib import Path

from stepbench.processes.ranks import Ending, Launch, Ranks
from stepbench.records.race import CurveEnding
from stepbench.worker.race.divergence import blames_its_loss

_LOOK_EVERY_S = 0.02
_GROWTH = "log-growth.json"


class FollowedCommand(Ranks):
    def __init__(self, launch: Launch, timeout_s: float, cap_mb: float | None, length_s: float) -> None:
        super().__init__({0: launch}, timeout_s, cap_mb)
        self._check_every_s, self._length_s, self._log = _LOOK_EVERY_S, length_s, launch.log
        self._started: float | None = None
        self._growth: list[tuple[float, int]] = []
        self._how = "finished"

    def _wait(self) -> None:
        self._started = time.monotonic()
        super()._wait()

    def _check(self, deadline: float) -> None:
        if self._look() > self._length_s:
            self._how = "cut"
            self._end(Ending())
        else:
            super()._check(deadline)

    def _end(self, ending: Ending) -> None:
        if self._started and not self.ending:
            if ending.code > 0 and blames_its_loss(self._log):
                self._how, ending = "diverged", Ending()
            self._growth.append((self._look(), self._log.stat().st_size))
            self._log.with_name(_GROWTH).write_text(json.dumps([self._growth, self._how]))
        super()._end(ending)

    def _look(self) -> float:
        assert self._started
        seconds, size = time.monotonic() - self._started, self._log.stat().st_size
        if not self._growth or size > self._growth[-1][1]:
            self._growth.append((seconds, size))
        return seconds


def take_growth(folder: Path) -> tuple[list[tuple[float, int]], CurveEnding]:
    """Gives the log's size whenever it grew and at the end, and how the command ended."""
    growth, how = json.loads((path := folder / _GROWTH).read_bytes())
    path.unlink()
    return growth, how
