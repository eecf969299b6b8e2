"""Runs a command of a race. It notes when each part of the output came, and ends the command in time."""

import json
import time
from pathlib import Path

from stepbench.processes.ranks import Ending, Launch, Ranks

_LOOK_EVERY_S = 0.02
_GROWTH = "log-growth.json"


class FollowedCommand(Ranks):
    def __init__(self, launch: Launch, timeout_s: float, cap_mb: float | None, length_s: float) -> None:
        super().__init__({0: launch}, timeout_s, cap_mb)
        self._check_every_s, self._length_s, self._log = _LOOK_EVERY_S, length_s, launch.log
        self._started: float | None = None
        self._growth: list[tuple[float, int]] = []
        self._was_cut = False

    def _wait(self) -> None:
        self._started = time.monotonic()
        super()._wait()

    def _check(self, deadline: float) -> None:
        if self._look() > self._length_s:
            self._was_cut = True
            self._end(Ending())
        else:
            super()._check(deadline)

    def _end(self, ending: Ending) -> None:
        if self._started and not self.ending:
            self._growth.append((self._look(), self._log.stat().st_size))
            self._log.with_name(_GROWTH).write_text(json.dumps([self._growth, self._was_cut]))
        super()._end(ending)

    def _look(self) -> float:
        assert self._started
        seconds, size = time.monotonic() - self._started, self._log.stat().st_size
        if not self._growth or size > self._growth[-1][1]:
            self._growth.append((seconds, size))
        return seconds


def take_growth(folder: Path) -> tuple[list[tuple[float, int]], bool]:
    """Gives the log's size whenever it grew and at the end, and whether the command was cut short."""
    growth, was_cut = json.loads((path := folder / _GROWTH).read_bytes())
    path.unlink()
    return growth, was_cut
