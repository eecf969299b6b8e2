"""Allows one run per GPU at a time, across all sweeps and users of a machine."""

import fcntl
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

FOLDER = Path("/tmp")
"""Holds the lock files. TMPDIR would not do, since it differs between users."""


@contextmanager
def holding(gpu_ids: list[str]) -> Iterator[None]:
    """Waits for each GPU's lock, and holds it. The kernel releases them however this process ends."""
    with ExitStack() as held:
        for gpu in sorted(set(gpu_ids)):  # in one order, so that two runs cannot wait for each other
            lock = _open(FOLDER / f"stepbench-gpu-{re.sub(r'[^A-Za-z0-9.-]', '_', gpu)}.lock")
            held.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for {gpu}, which another sweep is using.", file=sys.stderr, flush=True)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _open(path: Path) -> int:
    """Opens a lock file for reading, which is all that /tmp allows on another user's file."""
    with suppress(FileExistsError):
        created = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o444)
        return created
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
