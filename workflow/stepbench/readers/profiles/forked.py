"""Works through the parts of a large file on several cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from stepbench.backends import host
from stepbench.errors import InputError

Part = TypeVar("Part")
Result = TypeVar("Result")
_MOST_CORES = 8


def usable_cores() -> int:
    """Counts cores as `nproc` does. Snakemake sets OMP_NUM_THREADS, so a sweep's job keeps to its share."""
    if sys.platform != "linux" or threading.active_count() > 1 or multiprocessing.current_process().daemon:
        return 1  # such a process cannot fork safely
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return max(
        1,
        min(host.cores(), int(allowed) if allowed.isdecimal() else _MOST_CORES, _MOST_CORES),
    )


def on_all(work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result] | None:
    """Does the first part here, and each other in a forked process. Gives None if any of them fails.

    A pool's idle workers would outlive a parent that is killed. These end when their result has no reader.
    """
    with suppress(InputError, OSError, EOFError), ExitStack() as cleanup:
        receivers = list[Connection]()
        for part in parts[1:]:
            receiver, sender = multiprocessing.Pipe(duplex=False)
            receivers.append(cleanup.enter_context(receiver))
            child = multiprocessing.get_context("fork").Process(
                target=_send, args=(work, part, sender, receivers)
            )
            with sender:
                child.start()
            cleanup.callback(child.join)
            cleanup.callback(child.kill)
        return [work(parts[0]), *(receiver.recv() for receiver in receivers)]
    return None


def _send(work: Callable[[Any], Any], part: Any, sender: Connection, inherited: list[Connection]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it without a traceback
    for receiver in inherited:
        receiver.close()
    with suppress(InputError, OSError):
        sender.send(work(part))
