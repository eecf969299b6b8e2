"""A process that imports torch once, and forks a rank for each launcher that calls.

Its standard input is a listening socket. For each rank it forks a keeper, which forks the rank and tells the
launcher its process id and, later, its exit status. If the launcher hangs up, the keeper kills the rank.
For a user's class, the keeper is also the supervisor of the guard on files.
"""

import gc
import importlib
import os
import signal
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from stepbench.guard import processes
from stepbench.guard.policy import Policy
from stepbench.hardware.machine import touched_gpu
from stepbench.worker.heap import shuffle_the_heap

_IMPORTS = (
    "torch._dynamo",
    "torch.distributed",
    "stepbench.rank.measuring",
    "stepbench.training.trainer",
)


class ForkRequest(Struct):
    request: str
    log: str
    env: dict[str, str]
    """Holds the variables that the rank has beside the server's own."""
    guard: Policy | None = None


def serve() -> Path:
    """Runs the fork server. It returns only in a forked rank, with the file of that rank's request."""
    listener = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(Exception):  # each rank then meets the error itself, and records it
        for module in _IMPORTS:
            importlib.import_module(module)
    if touched_gpu():  # whose runtime does not survive a fork
        raise SystemExit(1)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        with listener.accept()[0] as line, line.makefile("rb") as incoming:
            if not (
                fork_request := msgspec.json.decode(incoming.readline() or "null", type=ForkRequest | None)
            ):
                os._exit(0)
            if not os.fork():
                listener.close()
                return _keep(line, fork_request)


def _keep(line: socket.socket, fork_request: ForkRequest) -> Path:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := processes.fork(fork_request.guard):
        threading.Thread(target=_kill_after_hang_up, args=(line, pid), daemon=True).start()
        with suppress(OSError):
            code, usage = processes.wait(pid)
            cpu_s = usage.ru_utime + usage.ru_stime + time.process_time()
            line.sendall(f"{code} {cpu_s}\n".encode())
        os._exit(0)
    os.setsid()
    shuffle_the_heap()
    log = os.open(fork_request.log, os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(fork_request.env)
    line.sendall(f"{os.getpid()}\n".encode())
    return Path(fork_request.request)


def _kill_after_hang_up(line: socket.socket, pid: int) -> None:
    with suppress(OSError):
        line.recv(1)
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.killpg(pid, signal.SIGKILL)
