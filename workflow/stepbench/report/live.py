"""Shows a running sweep in the terminal: one live display, or a line for each event that matters."""

import os
import statistics
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct
from rich.console import Console
from rich.live import Live
from rich.text import Text

from stepbench.report.numbers import duration

_PASS_S = 5
"""A job is guessed to take this long, until one of the same rule has ended."""


class Event(Struct, omit_defaults=True):
    job: str
    """The job's rule and name, as in `measure bert`."""
    line: str = ""
    """A line that is printed, and stays on the screen."""
    status: list[str] = []
    """What the live display shows of the job from now on."""
    left_s: float | None = None
    has_ended: bool = False


class Display:
    def __init__(self, jobs: Iterable[str]) -> None:
        self._waiting = set(jobs)
        self._total = len(self._waiting)
        self._running: dict[str, tuple[float, float, Event]] = {}
        """Holds each job's start, the time of its last status, and the event with that status."""
        self._took: dict[str, list[float]] = {}
        self._console, self._lock = Console(markup=False, highlight=False, emoji=False), threading.RLock()
        # It is drawn only when told to, so that it takes no time from a run.
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def take(self, event: Event) -> None:
        now = time.monotonic()
        with self._lock:
            self._waiting.discard(event.job)
            started, *last = self._running.get(event.job, (now, now, event))
            self._running[event.job] = (started, now, event) if event.status else (started, *last)  # type: ignore[assignment]
            if event.has_ended:
                del self._running[event.job]
                self._took.setdefault(_rule(event.job), []).append(now - started)
            if event.line:
                self.say(event.line)

    def say(self, text: str, is_error: bool = False) -> None:
        with self._lock:
            self.hide()
            stream = sys.stderr if is_error else sys.stdout
            try:
                print(text, file=stream, flush=True)
            except OSError:  # as after `| head`; the sweep goes on
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

    def draw(self) -> None:
        with self._lock, suppress(OSError):
            if not (self._console.is_terminal and self._running):
                return
            done = sum(map(len, self._took.values()))
            total = max(self._total, done + len(self._running))
            lines = [f"{done} of {total} jobs done, about {duration(self._left_s())} left"]
            for job, (_, _, event) in self._running.items():
                lines += [f"{job}: {' '.join(event.status[:1])}", *(f"  {line}" for line in event.status[1:])]
            self._live.start()
            self._live.update(Text("\n".join(lines), no_wrap=True, overflow="ellipsis"), refresh=True)

    def hide(self) -> None:
        with self._lock, suppress(OSError):
            self._live.stop()

    def _left_s(self) -> float:
        now, took, left_s = time.monotonic(), {rule: list(times) for rule, times in self._took.items()}, 0.0
        for job, (started, updated, event) in self._running.items():
            left_s += max(0, (own_s := event.left_s or _PASS_S) - (now - updated))
            took.setdefault(_rule(job), []).append(updated - started + own_s)
        return left_s + sum(statistics.fmean(took.get(_rule(job), [_PASS_S])) for job in self._waiting)


def _rule(job: str) -> str:
    return job.partition(" ")[0]
