"""Keeps standard output for the one document of `--json`, and shows a failure that is no bug plainly."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from stepbench.errors import InputError
from stepbench.records.answer import Answer, ExitStatus
from stepbench.store.masking import masked

INTERRUPTED = Answer(exit_status=ExitStatus.INTERRUPTED, problems=["it was interrupted"])
_DESCRIPTOR = "STEPBENCH_RESERVED_STDOUT"
_reserved: int | None = None
"""Is the descriptor of the real standard output, while only the answer may go there."""


def reserve_stdout() -> None:
    """Sends all that this process and its children print from now on to standard error."""
    global _reserved
    sys.stdout.flush()
    _reserved = os.dup(1)
    os.dup2(2, 1)


def is_stdout_reserved() -> bool:
    return _reserved is not None


def hand_over_reserved_stdout() -> None:
    """Prepares for an `exec`, after which the new program calls `take_over_reserved_stdout`."""
    if _reserved is not None:
        os.set_inheritable(_reserved, True)
        os.environ[_DESCRIPTOR] = str(_reserved)


def take_over_reserved_stdout() -> None:
    global _reserved
    if descriptor := os.environ.pop(_DESCRIPTOR, None):
        _reserved = int(descriptor)
        os.set_inheritable(_reserved, False)


def print_answer(answer: Answer) -> None:
    """Prints the answer as one line of JSON, if standard output was reserved for it."""
    if _reserved is not None:
        sys.stdout.flush()
        with open(_reserved, "wb", closefd=False) as stdout:
            stdout.write(msgspec.json.encode(answer) + b"\n")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the process with a message, and no traceback, on bad input or a failing file system."""
    try:
        yield
    except (InputError, OSError) as error:
        message = masked(str(error)).encode(errors="backslashreplace").decode()
        print(f"stepbench: {message}", file=sys.stderr)
        print_answer(Answer(exit_status=ExitStatus.BAD_INPUT, problems=[message]))
        raise SystemExit(ExitStatus.BAD_INPUT) from None
