"""A script's side of the line to its launcher. The launcher ends it: it never unwinds, and so never saves."""

from __future__ import annotations

import dataclasses
import json
import mmap
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from stepbench.worker.protocol import (
    DONE,
    FAILED,
    GO_AFTER_DISTURBANCE,
    WAITS,
    Unsupported,
    WorkerReport,
    WorkerRequest,
)


class LauncherChannel:
    def __init__(self, orders: WorkerRequest) -> None:
        self.account = WorkerReport()
        self._orders = orders
        self._go = -1
        self._count: mmap.mmap | bytearray = bytearray(8)

    def say(self, what: str) -> None:
        try:
            pipe = os.open(f"{self._orders.pipes}/news", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            print("stepbench: a script's ranks must all run on the host that starts it", file=sys.stderr)
            os._exit(1)
        os.write(pipe, f"{what} {os.getpid()} {self.account.rank} {self.account.ranks}\n".encode())
        os.close(pipe)

    def claim(self, rank: int, ranks: int) -> None:
        """At its first update a process turns out to be a rank."""
        self.account.rank, self.account.ranks = rank, ranks
        if int(os.environ.get("LOCAL_WORLD_SIZE") or ranks) < ranks:
            self.fail("unsupported", f"its {ranks} ranks span several hosts, and a script's must be on one")
        try:
            os.mkfifo(go := f"{self._orders.pipes}/go-{rank}")
        except FileExistsError:
            self.fail(
                "crashed",
                f"a second process trains as rank {rank}; let the command start one training, "
                "and let that last for `warmup_steps` and `steps`",
            )
        self._go = os.open(go, os.O_RDWR)
        with open(self.path("steps"), "w+b", buffering=0) as file:
            file.write(self._count)
            self._count = mmap.mmap(file.fileno(), 0)

    def path(self, suffix: str) -> str:
        return f"{self._orders.folder}/rank-{self.account.rank}.{suffix}"

    def count(self, steps: int) -> None:
        """For the message, should the script end too soon."""
        self._count[:] = steps.to_bytes(8, "little")

    def wait_for_turn(self) -> bool:
        """All of the script's processes are stopped meanwhile. Gives whether the last turn was disturbed."""
        self.say(WAITS)
        return os.read(self._go, 1) == GO_AFTER_DISTURBANCE

    def deliver(self) -> None:
        with open(draft := self.path(f"{os.getpid()}.draft"), "w") as file:
            json.dump(dataclasses.asdict(self.account), file)
        os.replace(draft, self.path("account.json"))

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
        self.account.status, self.account.reason = status, reason
        self.end(FAILED)

    def fail_with(self, error: Exception) -> NoReturn:
        import traceback

        if isinstance(error, Unsupported):
            self.fail("unsupported", str(error))
        traceback.print_exception(type(error), error, error.__traceback__)
        self.fail("crashed", f"{type(error).__name__}: {error}".strip().splitlines()[0][:500])

    @contextmanager
    def guard(self) -> Iterator[None]:
        """An error of ours must not reach the script's `except` and `finally`."""
        try:
            yield
        except Exception as error:
            self.fail_with(error)
