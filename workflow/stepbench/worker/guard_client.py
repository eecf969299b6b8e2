"""What a process under the guard on files can say to its supervisor, and learn from it.

A question is a `readlink` of a path that does not exist, and the supervisor's answer is the link's text.
"""

from __future__ import annotations

import mmap
import os

GUARD = "STEPBENCH_GUARD"
"""Names the folder of the counters and the journal."""
QUESTION = "/.stepbench-guard/"
WHERE, TRAINING_BEGINS, NEW_POLICY = "where", "training-begins", "new-policy"

CHANGES = 0
"""This counter rises whenever an answer to WHERE may be out of date."""
READS_ARE_NOTED = 1
"""This one is set once the supervisor need no longer see every read, to note which files a run has read."""
BUSY_NS = 2
"""This one adds up the time for which the supervisors have worked."""
_COUNTERS_BYTES = 64


def counters(folder: str) -> memoryview:
    descriptor = os.open(f"{folder}/counters", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.ftruncate(descriptor, _COUNTERS_BYTES)
        return memoryview(mmap.mmap(descriptor, _COUNTERS_BYTES)).cast("Q")
    finally:
        os.close(descriptor)


def ask(topic: str, subject: str = "") -> str | None:
    """Asks the guard's supervisor, and gives its answer, or None where there is no guard."""
    try:
        return os.readlink(f"{QUESTION}{topic}/{subject}")
    except OSError:
        return None


class Delay:
    """Adds up for how long the guard has held a run's calls, over the stretches that are timed."""

    def __init__(self) -> None:
        self._counters = counters(os.environ[GUARD]) if GUARD in os.environ else [0] * 8
        self._started_ns = self._held_ns = 0

    def start(self) -> None:
        self._started_ns = self._counters[BUSY_NS]

    def stop(self) -> None:
        self._held_ns += self._counters[BUSY_NS] - self._started_ns

    def warnings(self, timed_s: float) -> list[str]:
        if self._held_ns / 1e9 <= 0.02 * timed_s:
            return []
        return [
            "the guard on files worked for over 2% of its timed steps, which may have slowed them; "
            "`writes: /` measures without it, and lets the run change any file"
        ]
