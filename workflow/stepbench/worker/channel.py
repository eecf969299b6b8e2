"""A worker's side of the channel to its launcher: two pipes for taking turns, and a file for the report."""

from __future__ import annotations

import array
import dataclasses
import json
import mmap
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from stepbench.errors import Unsupported
from stepbench.worker import clock
from stepbench.worker.placement import Placement
from stepbench.worker.protocol import (
    DONE,
    FAILED,
    GO_AFTER_DISTURBANCE,
    WAITS,
    WorkerReport,
    WorkerRequest,
    rank_file,
)

_APART = (
    "each of its nodes trains by itself; start it with torchrun or `accelerate launch`, or let it join the "
    "others at MASTER_ADDR and MASTER_PORT with a rank that follows from NODE_RANK"
)


class LauncherChannel:
    def __init__(self, request: WorkerRequest) -> None:
        self.request, self.report = request, WorkerReport()
        self._go = -1
        self._count: mmap.mmap | bytearray = bytearray(16)

    def say(self, what: str) -> None:
        try:
            pipe = os.open(f"{self.request.pipes}/news", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            sys.stderr.write("stepbench: a script cannot start ranks on other hosts itself; set `nodes`\n")
            os._exit(1)
        os.write(pipe, f"{what} {os.getpid()} {self.report.rank} {self.report.ranks}\n".encode())
        os.close(pipe)

    def claim(self, rank: int, ranks: int) -> None:
        """Makes this process that rank. It raises FileExistsError if another process already is."""
        self.report.rank, self.report.ranks = rank, ranks
        os.mkfifo(go := f"{self.request.pipes}/go-{rank}")
        self._go = os.open(go, os.O_RDWR)
        here = Placement.from_environment()
        here.check_its_step()
        try:
            with open(self.path("steps"), "x+b", buffering=0) as file:
                file.write(self._count)
                self._count = mmap.mmap(file.fileno(), 0)
        except FileExistsError:  # Another node has a process of the same rank.
            here.refuse(_APART)
        if ranks < here.nodes:
            here.refuse(_APART)

    def path(self, suffix: str) -> str:
        return rank_file(self.request.folder, self.report.rank, suffix)

    def append(self, suffix: str, values: array.array[Any]) -> None:
        """Adds numbers to one of this rank's files."""
        with open(self.path(suffix), "ab") as file:
            values.tofile(file)

    def count(self, steps: int) -> None:
        """Notes how far a script has come, for the message if it ends too soon."""
        self._count[:8] = steps.to_bytes(8, "little")

    def beat(self) -> None:
        """Shows the launcher that a script is at work between two steps, as it is while it evaluates."""
        self._count[8:] = int(1e9 * clock.now()).to_bytes(8, "little")

    def wait_for_turn(self) -> bool:
        """Gives whether the last turn was disturbed. All of the run's processes are stopped meanwhile."""
        self.say(WAITS)
        return os.read(self._go, 1) == GO_AFTER_DISTURBANCE

    def deliver(self) -> None:
        self.save("report.json", self.report)

    def save(self, suffix: str, record: object) -> None:
        """Writes a dataclass as one of this rank's files, whole or not at all."""
        with open(draft := self.path(f"{os.getpid()}.draft"), "w") as file:
            file.write(json.dumps(record, default=_fields_of))
        os.replace(draft, self.path(suffix))

    def note_failure(self, status: str, reason: str) -> None:
        self.report.status, self.report.failed_at = status, clock.wall_time()
        self.report.reason = reason.strip().splitlines()[0][:500]

    # A script must never unwind, or it would save. So it stands still until the launcher ends it.

    def end(self, what: str = DONE) -> NoReturn:
        self.deliver()
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        self.say(what)
        if what == DONE:
            import ctypes

            # Only a vendor's profiler lets it go on. That writes its files when C's `exit` is called.
            os.read(self._go, 1)
            ctypes.PyDLL(None).exit(0)
        while True:
            time.sleep(60)

    def fail(self, status: str, reason: str) -> NoReturn:
        self.note_failure(status, reason)
        self.end(FAILED)

    def fail_with(self, error: Exception) -> NoReturn:
        import traceback

        if isinstance(error, Unsupported):
            self.fail("unsupported", str(error))
        traceback.print_exception(type(error), error, error.__traceback__)
        self.fail("crashed", f"{type(error).__name__}: {error}")

    @contextmanager
    def failing_on_error(self) -> Iterator[None]:
        """Keeps an error of ours from the script's `except` and `finally`."""
        try:
            yield
        except Exception as error:
            self.fail_with(error)


def _fields_of(record: Any) -> dict[str, Any]:
    """Unlike `asdict`, it copies nothing. A parity pass delivers all its sketches again after each step."""
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
