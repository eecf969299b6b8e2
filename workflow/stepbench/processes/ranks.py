"""Starts the processes of one run on one node together, stops them between turns, and ends them together."""

import json
import math
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Protocol

from stepbench.backends import host
from stepbench.guard import lifetime
from stepbench.guard.policy import Policy
from stepbench.processes import memory
from stepbench.processes.peers import CRASHED, STOPPED, PeerNote, Peers
from stepbench.worker.protocol import GO, GO_AFTER_DISTURBANCE

_WATCH_EVERY_S = 0.05
_ELSEWHERE = -1
"""Stands for a rank in the news that another node has ended the run."""
_LAST_WORDS_S = 3
"""After a crash on another node, a launcher here gets so long to report its own, which may be the cause."""


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    log: Path
    dumps_stack: bool = False
    """It writes its Python stack to the log on SIGUSR1."""
    guard: Policy | None = None


@dataclass(frozen=True)
class Ending:
    rank: int | None = None
    """Is the first rank that failed; after a time-out, the first that was still running."""
    code: int = 0
    """Is that rank's exit status, or minus the signal."""
    timed_out: bool = False
    kernel_oom: bool = False
    """The kernel killed a process for memory meanwhile."""
    cannot_start: str | None = None
    over_mb: float | None = None
    """Gives the memory cap that the rank passed."""
    full_mb: float | None = None
    """Gives the memory limit of the container or Slurm job, which was about to be reached."""


class Process(Protocol):
    """Stands for a started process, which leads a process group."""

    @property
    def pid(self) -> int: ...

    def wait(self) -> int: ...


class _Guarded:
    """Is a program that a supervisor has started. `stepbench.guard.__main__` describes what the two say."""

    def __init__(self, launch: Launch, policy: Policy, mark: str) -> None:
        with launch.log.open("ab") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", "stepbench.guard"],
                env=os.environ | {lifetime.MARK: mark},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert self._supervisor.stdin and self._supervisor.stdout
        self._answers, env = self._supervisor.stdout, launch.env | {lifetime.MARK: mark}
        program = {"argv": launch.argv, "env": env, "cwd": str(launch.cwd), "policy": asdict(policy)}
        with suppress(BrokenPipeError), self._supervisor.stdin as pipe:
            pipe.write(json.dumps(program).encode())
        # A supervisor that was killed as it started stands for the program, and `wait` says how it ended.
        self.pid = int(self._answers.readline() or self._supervisor.pid)
        if self.pid < 0:
            self.wait()
            raise OSError(-self.pid, os.strerror(-self.pid))

    def wait(self) -> int:
        with self._answers:
            code = self._answers.readline()
        own_code = self._supervisor.wait()
        return int(code or own_code)


def spawn(launch: Launch, mark: str) -> Process:
    if launch.guard:
        return _Guarded(launch, launch.guard, mark)
    # In a session of its own it misses the terminal's Ctrl-C, which could otherwise be recorded as a crash.
    with launch.log.open("ab") as log:
        return subprocess.Popen(
            launch.argv,
            cwd=launch.cwd,
            env=launch.env | {lifetime.MARK: mark},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


class Ranks(ExitStack):
    """Supervises a run's ranks, which write straight to their logs while it sleeps. On exit none is left."""

    def __init__(
        self,
        launches: dict[int, Launch],
        timeout_s: float,
        cap_mb: float | None = None,
        pipes: Path | None = None,
    ) -> None:
        """`pipes` is the folder in which the ranks' workers find their pipes."""
        super().__init__()
        self.ending: Ending | None = None
        self._launches, self._left_s, self._cap_mb = launches, timeout_s, cap_mb
        self._running: dict[int, Process] = {}
        self._watches: dict[int, memory.Watch] = {}
        self._pipes = pipes
        self._workers: dict[int, int] = {}
        """Gives the process id of each rank that has asked for a turn."""
        self._news: queue.SimpleQueue[tuple[int, int | None]] = queue.SimpleQueue()
        """Each entry is a rank, with its exit status or None for the end of its turn."""
        self._oom_kills, self._mark, self._peers = _oom_kills(), "", Peers()
        self._check_every_s = _WATCH_EVERY_S if cap_mb or host.memory_limits() else math.inf

    def join(self, peers: Peers) -> None:
        """Makes these the ranks of one node of several, which end together."""
        self._peers = peers
        peers.listen(self._hear_a_peer)

    def start(self, start: Callable[[Launch, str], Process] = spawn) -> None:
        """Starts the ranks, and returns when all have ended or wait for their first turn."""
        mark = self._mark = self.enter_context(lifetime.reaper())
        if self._pipes:
            os.mkfifo(self._pipes / "news")
            # Held open both ways, the pipe neither blocks a rank that opens it nor ends when that closes it.
            news = os.open(self._pipes / "news", os.O_RDWR)
            self.callback(os.write, news, b"\n")
            threading.Thread(target=self._listen, args=(news,), daemon=True).start()
        for rank, launch in self._launches.items():
            launch.log.touch()
            try:
                process = self._running[rank] = start(launch, mark)
            except OSError as error:
                self._end(Ending(rank, 127, cannot_start=f"cannot start {launch.argv[0]}: {error.strerror}"))
                return
            self._watches[rank] = memory.Watch(process.pid)
            waiter = threading.Thread(target=self._report_exit, args=(rank, process), daemon=True)
            waiter.start()
            self.callback(waiter.join)
            self.callback(_signal, process, signal.SIGKILL)
        self._wait()

    def take_turn(self, was_disturbed: bool = False) -> None:
        """Lets the ranks take one turn, and returns when all wait again, or have ended."""
        if not self.ending:
            self._signal_all(signal.SIGCONT)
            self._let_go(GO_AFTER_DISTURBANCE if was_disturbed else GO)
            self._wait()

    def _let_go(self, word: bytes) -> None:
        for rank in list(self._workers):
            os.write(pipe := os.open(f"{self._pipes}/go-{rank}", os.O_RDWR), word)
            os.close(pipe)

    def _wait(self) -> None:
        deadline, waiting = time.monotonic() + self._left_s, set[int]()
        while self._running and not self.ending:
            if waiting >= self._running.keys():
                self._signal_all(signal.SIGSTOP)
                self._left_s = deadline - time.monotonic()
                return
            try:
                rank, code = self._news.get(
                    timeout=min(self._check_every_s, max(0, deadline - time.monotonic()))
                )
            except queue.Empty:
                self._check(deadline)
                continue
            if rank == _ELSEWHERE:
                self._end(Ending())
            elif code is None:
                waiting.add(rank)
            elif code:
                self._end(Ending(rank, code, kernel_oom=_oom_kills() > self._oom_kills))
            else:
                del self._running[rank]
        self._end(self.ending or Ending())

    def _check(self, deadline: float) -> None:
        if self._cap_mb and (over := [n for n in self._running if self._watches[n].is_over(self._cap_mb)]):
            self._end(Ending(over[0], over_mb=self._cap_mb))
        elif full_mb := memory.nearly_full_mb():
            self._end(Ending(min(self._running), full_mb=full_mb))
        elif time.monotonic() >= deadline:
            for rank, process in self._running.items():
                if self._launches[rank].dumps_stack:
                    with suppress(ProcessLookupError):
                        os.kill(process.pid, signal.SIGUSR1)
            if any(launch.dumps_stack for launch in self._launches.values()):
                time.sleep(0.5)
            self._end(Ending(min(self._running), timed_out=True))

    def _end(self, ending: Ending) -> None:
        if not self.ending:
            # All are stopped before any is killed, or one could report the loss of another as its own crash.
            self._signal_all(signal.SIGSTOP)
            if self._peers.nodes > 1 and (ending != Ending() or self._is_cut_short()):
                self._peers.tell(CRASHED if ending.code else STOPPED)
                self._peers.wait_until_all_stand_still()
        self.ending = ending
        self.close()

    def _is_cut_short(self) -> bool:
        """Says whether the run ends before its processes have."""
        return bool(self._running)

    def _hear_a_peer(self, note: PeerNote) -> None:
        if note.what == STOPPED:
            self._news.put((_ELSEWHERE, 0))
        elif note.what == CRASHED:
            timer = threading.Timer(_LAST_WORDS_S, self._news.put, [(_ELSEWHERE, 0)])
            timer.daemon = True
            timer.start()

    def _listen(self, news: int) -> None:
        with os.fdopen(news) as lines:
            while words := lines.readline().split():
                self._hear(words[0], *map(int, words[1:]))

    def _hear(self, what: str, pid: int, rank: int, ranks: int) -> None:
        """Takes one message from the pipe `news`. Our own ranks say only that they wait."""
        self._workers[rank] = pid
        self._news.put((rank, None))

    def _report_exit(self, rank: int, process: Process) -> None:
        self._news.put((rank, process.wait()))

    def _signal_all(self, number: int) -> None:
        for process in self._running.values():
            _signal(process, number)


def _signal(process: Process, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, number)


def _oom_kills() -> int:
    with suppress(OSError):
        return int(
            dict(line.split() for line in Path("/proc/vmstat").read_text().splitlines()).get("oom_kill", 0)
        )
    return 0


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def port_for_torch() -> int:
    """Gives a port for torch's store, which the kernel hands to no other socket for a minute.

    A connection that was just closed keeps it reserved. Only a server that sets SO_REUSEADDR can bind it.
    """
    with socket.create_server(("", 0)) as server:
        port = int(server.getsockname()[1])
        with socket.create_connection(("127.0.0.1", port)):
            server.accept()[0].close()  # The side that closes first is the one that lingers.
    return port
