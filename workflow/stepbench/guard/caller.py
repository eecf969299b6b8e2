"""A held system call: its arguments, which lie in the caller's memory, and ways to make it on other paths."""

import ctypes
import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stepbench.guard.calls import MACHINE, Call
from stepbench.guard.seccomp import AT_EMPTY_PATH, Notification, libc, syscall

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW = -100, 0x100, 0x400
_LONGEST_PATH, _LARGEST_BUFFER = 4096, 2**16
_UNIX_SOCKET = socket.AF_UNIX.to_bytes(2, "little")

# From <linux/ptrace.h>, and each machine's `user_regs_struct`.
_SEIZE, _INTERRUPT, _DETACH, _GET_REGISTERS, _SET_REGISTERS = 0x4206, 0x4207, 17, 0x4204, 0x4205
_ANY_THREAD, _RED_ZONE = 0x40000000, 256
_ARGUMENT_REGISTERS, _STACK_REGISTER = ((14, 13, 12), 19) if MACHINE == "x86_64" else ((0, 1, 2), 31)
RESTART = -513
"""The kernel's ERESTARTNOINTR, which has it make the call again."""


class Caller:
    def __init__(self, notification: Notification, call: Call, words: list[str]) -> None:
        """`words` are the call's `arguments`."""
        self.call, self.thread = call, notification.thread
        self._words, self._values = words, notification.arguments
        self._memory = os.open(f"/proc/{self.thread}/mem", os.O_RDWR)

    def close(self) -> None:
        os.close(self._memory)

    def number(self, word: str, default: int = 0) -> int:
        if word not in self._words:
            return default
        return ctypes.c_int(self._values[self._words.index(word)]).value

    def paths(self) -> list[tuple[str, bool]]:
        """Each absolute path that the call names, and whether a link at its end is followed."""
        at, found = self.number("at"), list[tuple[str, bool]]()
        follows_link = self.call.follows_link and not at & _AT_SYMLINK_NOFOLLOW
        folder = _AT_FDCWD
        for place, word in enumerate(self._words):
            value = self._values[place]
            if word == "folder":
                folder = ctypes.c_int(value).value
            elif word == "file":
                found.append((self._open_file(ctypes.c_int(value).value), True))
            elif word == "path":
                name = os.fsdecode(self._text(value)) if value else ""
                if name:
                    follows_link = follows_link or bool(at & _AT_SYMLINK_FOLLOW and not found)
                    found.append((self._absolute(name, folder), follows_link))
                elif at & AT_EMPTY_PATH or (not value and folder != _AT_FDCWD):
                    found.append((self._open_file(folder), True))
                else:
                    raise OSError(errno.ENOENT, "the path is empty")
                follows_link = False
            elif word == "address":
                address = os.pread(self._memory, min(self._values[place + 1], 128), value)
                if address.startswith(_UNIX_SOCKET) and (named := address[2:].partition(b"\0")[0]):
                    found.append((self._absolute(os.fsdecode(named), _AT_FDCWD), follows_link))
        return found

    def make(self, *places: str) -> int:
        """Makes the call in this process, on these places, and gives the caller what it put out."""
        left, arguments, outputs, files = list(places), list[object](), [], []
        try:
            for place, word in enumerate(self._words):
                value = self._values[place]
                kind, _, size = word.partition(":")
                if word == "path":
                    arguments.append(os.fsencode(left.pop(0)))
                elif word == "file":
                    files.append(os.open(left.pop(0), os.O_RDONLY | os.O_NONBLOCK))
                    arguments.append(files[-1])
                elif word == "text":
                    arguments.append(self._text(value))
                elif word == "at" and value & AT_EMPTY_PATH and self.call.name == "linkat":
                    arguments.append(_AT_SYMLINK_FOLLOW)
                elif kind in ("in", "out") and value:
                    length = int(size or min(self._values[place + 1], _LARGEST_BUFFER))
                    given = os.pread(self._memory, length, value) if kind == "in" else b""
                    arguments.append(buffer := ctypes.create_string_buffer(given, length))
                    if kind == "out":
                        outputs.append((value, buffer, bool(size)))
                else:
                    arguments.append(value)
            assert self.call.number is not None
            result = syscall(self.call.number, *arguments)
        finally:
            for file in files:
                os.close(file)
        for address, buffer, is_whole in outputs:
            os.pwrite(self._memory, buffer.raw if is_whole else buffer.raw[:result], address)
        return result

    @contextmanager
    def umask(self) -> Iterator[None]:
        """Meanwhile a new file gets the mode that the caller would give it."""
        with open(f"/proc/{self.thread}/status", "rb") as status:
            usual = os.umask(int(status.read().partition(b"\nUmask:")[2].split()[0], 8))
        try:
            yield
        finally:
            os.umask(usual)

    def put_out(self, text: bytes) -> int:
        """Answers a call such as `readlink` with this text."""
        place = self._words.index("out:")
        return os.pwrite(self._memory, text[: self._values[place + 1]], self._values[place])

    def repeat_with(self, path: str, interrupt: Callable[[], None]) -> tuple[int, bytes] | None:
        """Has the caller make the call again, on another path. `interrupt` must answer it with RESTART.

        Only ptrace can change an argument, so the thread is traced for this moment. It gives the address
        below the stack at which the path lies, and the path, for `restore`.
        """
        _ptrace(_SEIZE, self.thread)
        _ptrace(_INTERRUPT, self.thread)
        interrupt()
        status, pending = os.waitpid(self.thread, _ANY_THREAD)[1], 0
        if not os.WIFSTOPPED(status):
            return None
        if not status >> 16:  # A signal came first, and must still arrive.
            pending = os.WSTOPSIG(status)
        try:
            registers = (ctypes.c_ulong * 34)()
            vector = (ctypes.c_ulong * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
            _ptrace(_GET_REGISTERS, self.thread, 1, ctypes.addressof(vector))
            is_socket, text = "address" in self._words, os.fsencode(path) + b"\0"
            if is_socket:
                text = _UNIX_SOCKET + text
                registers[_ARGUMENT_REGISTERS[2]] = len(text)
            address = registers[_STACK_REGISTER] - _RED_ZONE - len(text)
            os.pwrite(self._memory, text, address)
            registers[_ARGUMENT_REGISTERS[1 if is_socket else 0]] = address
            _ptrace(_SET_REGISTERS, self.thread, 1, ctypes.addressof(vector))
        finally:
            _ptrace(_DETACH, self.thread, 0, pending)
        return address, text

    def restore(self, address: int, text: bytes) -> None:
        """Writes a repeated call's path again, as a signal's handler may have used that part of the stack."""
        if address in self._values[:2]:
            os.pwrite(self._memory, text, address)

    def _text(self, address: int) -> bytes:
        text = os.pread(self._memory, 256, address)
        if b"\0" not in text:
            text = os.pread(self._memory, _LONGEST_PATH, address)
        if b"\0" not in text:
            raise OSError(errno.ENAMETOOLONG, "the path has no end")
        return text[: text.index(b"\0")]

    def _open_file(self, descriptor: int) -> str:
        return f"/proc/{self.thread}/" + ("cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}")

    def _absolute(self, name: str, folder: int) -> str:
        return name if name.startswith("/") else os.path.join(os.readlink(self._open_file(folder)), name)


def _ptrace(request: int, thread: int, address: int = 0, data: int = 0) -> None:
    if libc.ptrace(*map(ctypes.c_ulong, (request, thread, address, data))) == -1:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
