"""Starts ranks from fork servers, so that torch is not imported again for every run."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from stepbench.guard import lifetime
from stepbench.launch.ranks import AFTER_IMPORT
from stepbench.processes.ranks import Launch, Process, spawn
from stepbench.programs.managed import RANK_PROGRAM
from stepbench.rank.server import ForkRequest
from stepbench.records import digest

RENEWAL = 10
"""A server is replaced once it has served this many times as long as it took to start.

Its ranks share one hash seed and their libraries' addresses, which could favour one of them in every round.
"""
MOST_SERVERS = 8
_PATIENCE_S = 600


class ForkServerPool(Struct):
    """Says where fork servers listen, so that one job can use those that an earlier one started."""

    folder: str
    mark: str
    owner: int
    """Is the id of the process that opened the pool. The servers end with that process."""


@contextmanager
def fork_server_pool() -> Iterator[ForkServerPool]:
    """Opens a fork server pool that only this user can reach. It ends however this process ends."""
    folder = tempfile.TemporaryDirectory(prefix="stepbench-", ignore_cleanup_errors=True)
    with folder, lifetime.reaper() as mark:
        yield ForkServerPool(folder.name, mark, os.getpid())


class Forks:
    """Keeps one fork server for each environment, since many variables act when a library is imported.

    A server is known by its socket, whose date is the time at which it is to be replaced.
    """

    def __init__(self, home: ForkServerPool) -> None:
        self.cpu_s = 0.0
        """Adds up the CPU time of the servers and their ended ranks, which `os.times` does not count."""
        self.failed = False
        self._home = home
        self._started: dict[Path, subprocess.Popen[bytes]] = {}

    def start(self, launch: Launch, mark: str) -> Process:
        early = {name: value for name, value in launch.env.items() if not AFTER_IMPORT.fullmatch(name)}
        late = {name: value for name, value in launch.env.items() if name not in early}
        fork_request = ForkRequest(
            launch.argv[-1], str(launch.log), late | {lifetime.MARK: mark}, launch.guard
        )
        address = Path(self._home.folder, f"{digest([str(launch.cwd), sorted(early.items())])}.socket")
        with suppress(OSError, ValueError):  # there is none yet, or it was killed
            return _Forked(self, address, fork_request)
        if not self.failed:
            with suppress(OSError, ValueError):
                started, server = time.time(), self._start_server(address, early, launch.cwd)
                rank = _Forked(self, address, fork_request)
                os.utime(address, (started, time.time() + RENEWAL * (time.time() - started)))
                self.cpu_s += sum(psutil.Process(server.pid).cpu_times()[:2])
                return rank
        self.failed = True
        return spawn(launch, mark)

    def renew(self) -> None:
        """Stops the fork servers that are too old or too many. Call it only while no rank lives."""
        addresses = sorted(Path(self._home.folder).glob("*.socket"), key=lambda each: -each.stat().st_mtime)
        for place, address in enumerate(addresses):
            if place >= MOST_SERVERS or time.time() > address.stat().st_mtime:
                with suppress(OSError), _call(address, None) as line:
                    line.recv(1)
                self._forget(address)

    def _start_server(self, address: Path, env: dict[str, str], cwd: Path) -> "subprocess.Popen[bytes]":
        self._forget(address)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(address))
            listener.listen()
            self._started[address] = subprocess.Popen(
                RANK_PROGRAM,
                cwd=cwd,
                env=env | {lifetime.MARK: self._home.mark, "TORCHINDUCTOR_CACHE_DIR": self._home.folder},
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        return self._started[address]

    def _forget(self, address: Path) -> None:
        address.unlink(missing_ok=True)
        if server := self._started.pop(address, None):
            server.kill()
            server.wait()


class _Forked:
    def __init__(self, forks: Forks, address: Path, fork_request: ForkRequest) -> None:
        with _call(address, fork_request) as line:
            self._forks, self._keeper = forks, line.makefile("rb")
            self.pid = int(self._keeper.readline())
            line.settimeout(None)

    def wait(self) -> int:
        with self._keeper:
            code, cpu_s = self._keeper.readline().split() or (-signal.SIGKILL, 0)
        self._forks.cpu_s += float(cpu_s)
        return int(code)


@contextmanager
def _call(address: Path, fork_request: ForkRequest | None) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(_PATIENCE_S)
        line.connect(str(address))
        line.sendall(msgspec.json.encode(fork_request) + b"\n")
        yield line
