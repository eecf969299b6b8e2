"""Runs a script's processes. We start one, and learn from its hooks which descendants are the ranks."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from stepbench.guard import lifetime
from stepbench.processes.peers import PeerNote
from stepbench.processes.ranks import Ending, Launch, Process, Ranks, spawn
from stepbench.worker import protocol

_UNHOOKED_S = 4
"""A process may hold torch this long without our hook, since a launcher may ask torch for its version."""
_LOOK_EVERY_S = 0.5
_HANG = 10
"""A run hangs once it stands still for so many times its longest wait, and at least for `startup_timeout`."""


class AttachedRanks(Ranks):
    def __init__(
        self,
        launches: dict[int, Launch],
        pipes: Path,
        timeout_s: float,
        startup_s: float,
        cap_mb: float | None,
        is_profiled: bool,
    ) -> None:
        """`launches` holds the one process, under its node's number.

        With `is_profiled`, that is a vendor's tool, which must be left to write its files.
        """
        super().__init__(launches, timeout_s, cap_mb, pipes)
        (self._node,) = launches
        self._startup_s, self._is_profiled = startup_s, is_profiled
        self._check_every_s = min(self._check_every_s, _LOOK_EVERY_S)
        self._hooked: set[int] = set()
        self._unhooked_since: dict[int, float] = {}
        self._said: dict[str, set[int]] = {protocol.WAITS: set(), protocol.DONE: set()}
        self._groups: set[int] = set()
        self._has_begun = self._is_done = self._are_all_done = False
        self._counting = threading.Lock()
        self._started = self._looked = self._moved = time.monotonic()
        self._progress, self._longest_still_s = list[bytes](), 0.0

    def start(self, start: Callable[[Launch, str], Process] = spawn) -> None:
        self._started = time.monotonic()
        super().start(start)

    def __exit__(self, *details: Any) -> Any:
        """Stops all, then kills all. One that outlived another could save, or start the next command."""
        self._signal_all(signal.SIGSTOP)
        self._signal_all(signal.SIGKILL)
        self._groups.clear()
        self._running.clear()
        return super().__exit__(*details)

    def _hear(self, what: str, pid: int, rank: int, ranks: int) -> None:
        if what == protocol.HELLO:
            self._hooked.add(pid)
            return
        if not self._has_begun:
            self._has_begun, self._moved = True, time.monotonic()
        self._groups.update(process.pid for process in list(self._running.values()))
        with suppress(ProcessLookupError):
            self._groups.add(os.getpgid(pid))  # torchrun gives each rank a session.
        if what == protocol.FAILED:
            self._finish(at_once=True)
        elif what == protocol.DONE:
            self._workers[rank] = pid
            self._peers.tell(what, rank, ranks)
            self._count_as_done(rank, ranks)
        elif what == protocol.WAITS:
            self._workers[rank] = pid
            self._said[what].add(rank)
            if len(self._said[what]) == ranks:
                self._said[what].clear()
                self._news.put((self._node, None))

    def _hear_a_peer(self, note: PeerNote) -> None:
        if note.what == protocol.DONE:
            self._count_as_done(note.rank, note.ranks)
        elif not self._is_done:  # Otherwise a vendor's tool is writing its files.
            super()._hear_a_peer(note)

    def _count_as_done(self, rank: int, ranks: int) -> None:
        with self._counting:
            self._said[protocol.DONE].add(rank)
            if self._is_done or len(self._said[protocol.DONE]) < ranks:
                return
            self._is_done = self._are_all_done = True
        threading.Thread(target=self._finish, args=(not self._is_profiled,), daemon=True).start()

    def _is_cut_short(self) -> bool:
        return self._is_done or super()._is_cut_short()

    def _end(self, ending: Ending) -> None:
        is_over = not self.ending and ending == Ending() and (self._are_all_done or not self._running)
        if is_over and self._peers.nodes > 1 and not self._has_begun:
            why = f"no optimiser step was seen on it, and with `nodes: {self._peers.nodes}` each must train"
            ending = Ending(self._node, cannot_start=why)
        super()._end(ending)

    def _finish(self, at_once: bool) -> None:
        if not at_once:
            self._let_the_tool_end()
        self._is_done = True
        self._news.put((self._node, 0))

    def _let_the_tool_end(self) -> None:
        """Lets the ranks exit so that the profiler can end. What started them never learns of it."""
        self._is_done, ranks = True, list(self._workers.values())
        others = [
            pid for pid in lifetime.carrying(self._mark, f"{protocol.WORKER_REQUEST}=") if pid not in ranks
        ]
        _signal_each(others, signal.SIGSTOP)
        self._let_go(protocol.GO)
        self._wait_for(ranks)
        _signal_each(others, signal.SIGKILL)
        self._wait_for([process.pid for process in list(self._running.values())])

    def _wait_for(self, pids: list[int]) -> None:
        for pid in pids:
            with suppress(psutil.Error):
                while not self.ending and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.02)

    def _report_exit(self, rank: int, process: Process) -> None:
        code = process.wait()
        if not self._is_done:
            self._news.put((rank, code))

    def _signal_all(self, number: int) -> None:
        for group in {*self._groups, *(process.pid for process in self._running.values())}:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def _check(self, deadline: float) -> None:
        super()._check(deadline)
        if self.ending or (now := time.monotonic()) - self._looked < _LOOK_EVERY_S:
            return
        self._looked = now
        if self._has_begun:
            self._check_for_a_hang(now)
            return
        self._unhooked_since = {pid: self._unhooked_since.get(pid, now) for pid in self._unhooked()}
        if now - min(self._unhooked_since.values(), default=now) > _UNHOOKED_S:
            why = (
                "no optimiser step can be seen, since its Python runs with `-I`, `-E` or `-S`, or with "
                "PYTHONPATH "
                "replaced; add to that variable, as in PYTHONPATH=$PYTHONPATH:src"
            )
            self._end(Ending(self._node, cannot_start=why))
        elif now - self._started > self._startup_s:
            why = (
                f"no optimiser step was seen, and no model was trained within {self._startup_s:g} s; "
                "raise `startup_timeout` if it needs longer to start"
            )
            self._end(Ending(self._node, timed_out=True, cannot_start=why))

    def _check_for_a_hang(self, now: float) -> None:
        """Ends a run that has shown no step, model call or batch for much longer than ever before."""
        files = self._launches[self._node].log.parent.glob(Path(protocol.rank_file(".", "*", "steps")).name)
        progress = [file.read_bytes() for file in sorted(files)]
        if progress != self._progress or not progress or self._is_profiled:
            self._longest_still_s = max(self._longest_still_s, now - self._moved)
            self._progress, self._moved = progress, now
        elif now - self._moved > max(self._startup_s, _HANG * self._longest_still_s):
            steps = min(map(protocol.steps_in, progress))
            why = (
                f"it stood still for {now - self._moved:.0f} s after step {steps:,}; "
                "raise `startup_timeout` if it needs longer between two steps"
            )
            self._end(Ending(self._node, timed_out=True, cannot_start=why))

    def take_turn(self, was_disturbed: bool = False) -> None:
        self._moved = time.monotonic()
        super().take_turn(was_disturbed)

    def _unhooked(self) -> list[int]:
        """Gives the processes that have loaded torch, and that no process with our hook has started."""
        found = []
        for pid in set(lifetime.carrying(self._mark)) - self._hooked:
            with suppress(OSError, psutil.Error):
                is_helper = any(parent.pid in self._hooked for parent in psutil.Process(pid).parents())
                if not is_helper and b"libtorch_python" in Path(f"/proc/{pid}/maps").read_bytes():
                    found.append(pid)
        return found


def _signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
