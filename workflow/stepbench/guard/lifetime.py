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
    with subprocess.Popen(
        [sys.executable, "-I", "-S", __file__, mark], stdin=subprocess.PIPE, start_new_session=True
    ):
        yield mark


def carrying(*settings: str) -> Iterator[int]:
    """The processes whose environment holds all of these texts."""
    entries = [text.encode() for text in settings]
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            environment = (process / "environ").read_bytes()
            if all(entry in environment for entry in entries):
                yield int(process.name)


def _holds_files(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}/cwd")


def _reap(mark: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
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


if __name__ == "__main__":
    _reap(sys.argv[1])
