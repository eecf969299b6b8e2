"""Makes sure that no process outlives the sweep.

Every process of a run carries the run's mark in its environment, whichever session or process group it
moves to. Run as a program, this module is the reaper: it waits for its standard input to close, which
happens however the launcher dies, and then kills all that carry the mark.
"""

import ctypes
import itertools
import os
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MARK = "STEPBENCH_RUN"
_PR_SET_PDEATHSIG = 1
_PATIENCE_S = 60
_MOST_LOOKS = 250
_LONGEST_ENVIRONMENT = 6 * 2**20
"""Linux lets no program start with more bytes of arguments and variables."""


def die_with_parent(parent: int | None = None) -> None:
    """Given the parent's id, it also notices one that died while this process was starting."""
    parent = parent or os.getppid()
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


@contextmanager
def reaper() -> Iterator[str]:
    """Gives the value for MARK. On exit, no process that carries it is left."""
    mark = uuid.uuid4().hex
    command = [sys.executable, "-I", "-S", __file__, mark]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield mark
    finally:
        process.communicate()
        if process.returncode != 0:  # The reaper was killed, so its work falls to this process.
            _kill_all(mark)


def carrying(*settings: str) -> Iterator[int]:
    """Gives the processes whose environment holds all of these texts."""
    entries, seen = [text.encode() for text in settings], set[str]()
    # A process may start another and exit before its turn comes, so the list is read until nothing is new.
    while new := set(filter(str.isdigit, os.listdir("/proc"))) - seen:
        seen |= new
        for pid in map(int, new):
            with suppress(OSError):
                environment = _environment(pid)
                if all(entry in environment for entry in entries):
                    yield pid


def _environment(pid: int) -> bytes:
    """A process shows no environment during its `exec`, so this waits for the end of that call."""
    for _ in range(_MOST_LOOKS):
        # One read cannot be cut short by an `exec`, as a second one could.
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            environment = file.read(_LONGEST_ENVIRONMENT)
        if environment or _has_no_environment(pid):
            break
        time.sleep(0.002)
    return environment


def _has_no_environment(pid: int) -> bool:
    """This holds for a zombie, a thread of the kernel, and a program that `env -i` has started."""
    # The fields are those of proc(5), from the third on.
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    memory, start_of_code, start, end = (int(fields[number - 3]) for number in (23, 26, 50, 51))
    is_loaded = start_of_code != 0
    return memory == 0 or (is_loaded and start == end)


def _holds_files(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/cwd")


def _kill_all(mark: str) -> None:
    deadline, dying = time.monotonic() + _PATIENCE_S, set[int]()
    # One that is killed loses its environment well before it has let go of its files and devices.
    while (
        dying := {*carrying(f"{MARK}={mark}"), *filter(_holds_files, dying)}
    ) and time.monotonic() < deadline:
        # All are stopped first, so that none answers another's death, as by saving a checkpoint.
        for number, pid in itertools.product((signal.SIGSTOP, signal.SIGKILL), carrying(f"{MARK}={mark}")):
            with suppress(OSError):
                os.kill(pid, number)
        time.sleep(0.02)


def _reap(mark: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    _kill_all(mark)


if __name__ == "__main__":
    _reap(sys.argv[1])
