"""The kernel's side of the guard: the filter that holds calls, and the listener that answers them."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress
from typing import NamedTuple

from stepbench.guard import calls
from stepbench.guard.short_cut import UNWATCHED

AT_EMPTY_PATH = 0x1000
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall.restype = ctypes.c_long

# From <linux/filter.h>, <linux/seccomp.h> and <linux/prctl.h>.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_SET_FILTER, _NO_NEW_PRIVILEGES = 1, 38
_KEEP_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE = _WAKE_ON_THIS_CORE = 1


class Notification(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: tuple[int, ...]


def syscall(number: int, *arguments: object) -> int:
    result: int = libc.syscall(
        ctypes.c_long(number),
        *(ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments),
    )
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result


def install_filter() -> int:
    """From now on this process and its descendants wait for whoever holds the descriptor that it returns."""
    if calls.MACHINE not in calls.AUDIT_ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"the system calls of {calls.MACHINE} are not known")
    instructions = _filter()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Before Linux 5.16 a filter would also switch on a defence against Spectre, which slows all computation.
    flags = _NEW_LISTENER | _KEEP_SPECULATION
    with suppress(OSError):  # This flag came with Linux 5.19.
        return syscall(calls.SECCOMP, _SET_FILTER, flags | _WAIT_KILLABLE, program)
    return syscall(calls.SECCOMP, _SET_FILTER, flags, program)


def _filter() -> list[tuple[int, int, int, int]]:
    """In classic BPF: an operation, how many to skip if its test holds and if it does not, and an operand."""
    allow, notify, unavailable = ((_RETURN, 0, 0, each) for each in (_ALLOW, _NOTIFY, _FAIL | errno.ENOSYS))
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (_IF_EQUAL, 1, 0, calls.AUDIT_ARCHITECTURES[calls.MACHINE]),
        unavailable,
        (_LOAD, 0, 0, _NUMBER),
        (_IF_AT_LEAST, 0, 1, calls.FIRST_UNKNOWN),
        unavailable,
    ]
    for number in calls.UNAVAILABLE.values():
        program += [(_IF_EQUAL, 0, 1, number), unavailable]
    for call in calls.CALLS:
        words, body = call.arguments.split(), []
        if call.effect == calls.Effect.LOOKS and "at" in words:  # This is how libc writes `fstat`.
            body += [
                (_LOAD, 0, 0, _ARGUMENTS + 8 * words.index("at")),
                (_IF_ANY_BIT, 0, 1, AT_EMPTY_PATH),
                allow,
            ]
        if call.name in ("openat", "newfstatat", "unlinkat"):
            body += [(_LOAD, 0, 0, _ARGUMENTS), (_IF_EQUAL, 0, 1, UNWATCHED), allow]
        if call.number is not None:
            program += [(_IF_EQUAL, 0, len(body) + 1, call.number), *body, notify]
    return [*program, allow]


class Listener:
    """Each answer raises FileNotFoundError if the call was interrupted or its process has died."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        with suppress(OSError):  # This flag came with Linux 6.6, and makes an answer several times as fast.
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CORE)

    def receive(self) -> Notification:
        fcntl.ioctl(self._descriptor, _RECEIVE, received := bytearray(80))
        call_id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", received)
        return Notification(call_id, thread, number, tuple(arguments))

    def let_through(self, call: Notification) -> None:
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, 0, 0, _CONTINUE))

    def answer(self, call: Notification, result: int) -> None:
        """A negative result is an error's number."""
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, max(result, 0), min(result, 0), 0))

    def hand_over(self, call: Notification, descriptor: int, flags: int) -> int:
        """Gives the caller a copy of an open file, and returns the number that it has there."""
        request = bytearray(struct.pack("QIIII", call.id, 0, descriptor, 0, flags & os.O_CLOEXEC))
        return fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, request)
