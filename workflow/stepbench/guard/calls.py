"""The system calls that name a file: their numbers, their arguments and what they do to the file."""

import platform
from enum import Enum, auto
from typing import NamedTuple


class Effect(Enum):
    LOOKS = auto()
    OPENS = auto()
    CHANGES = auto()
    CREATES = auto()
    REMOVES = auto()
    RENAMES = auto()
    LINKS = auto()
    ENTERS = auto()
    """It acts on the calling process itself, so no other process can make the call for it."""
    BINDS = auto()


class Call(NamedTuple):
    name: str
    x86_64: int
    aarch64: int | None
    effect: Effect
    arguments: str
    """One word for each:

    - `path`, which is relative to a `folder` before it, or else to the working directory;
    - `file`, a descriptor, and `address`, a socket's;
    - `at`, flags such as AT_SYMLINK_NOFOLLOW, and `flags` and `mode`, as `open` has them;
    - `text`, a string, and `-`, any number;
    - `in:N` and `out:N`, a buffer of N bytes, or without N of as many as the next argument says.
    """
    follows_link: bool = True

    @property
    def number(self) -> int | None:
        return self.x86_64 if MACHINE == "x86_64" else self.aarch64


MACHINE = platform.machine()
AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
SECCOMP = 317 if MACHINE == "x86_64" else 277
PIDFD_OPEN = 434
"""Conda's Python is built for an old kernel, and has no `os.pidfd_open`."""
_STAT = "out:144" if MACHINE == "x86_64" else "out:128"

CALLS = [
    Call("open", 2, None, Effect.OPENS, "path flags mode"),
    Call("creat", 85, None, Effect.OPENS, "path mode"),
    Call("openat", 257, 56, Effect.OPENS, "folder path flags mode"),
    Call("stat", 4, None, Effect.LOOKS, f"path {_STAT}"),
    Call("lstat", 6, None, Effect.LOOKS, f"path {_STAT}", False),
    Call("newfstatat", 262, 79, Effect.LOOKS, f"folder path {_STAT} at"),
    Call("statx", 332, 291, Effect.LOOKS, "folder path at - out:256"),
    Call("statfs", 137, 43, Effect.LOOKS, "path out:120"),
    Call("access", 21, None, Effect.LOOKS, "path -"),
    Call("faccessat", 269, 48, Effect.LOOKS, "folder path -"),
    Call("faccessat2", 439, 439, Effect.LOOKS, "folder path - at"),
    Call("readlink", 89, None, Effect.LOOKS, "path out: -", False),
    Call("readlinkat", 267, 78, Effect.LOOKS, "folder path out: -", False),
    Call("getxattr", 191, 8, Effect.LOOKS, "path text out: -"),
    Call("lgetxattr", 192, 9, Effect.LOOKS, "path text out: -", False),
    Call("listxattr", 194, 11, Effect.LOOKS, "path out: -"),
    Call("llistxattr", 195, 12, Effect.LOOKS, "path out: -", False),
    Call("truncate", 76, 45, Effect.CHANGES, "path -"),
    Call("chmod", 90, None, Effect.CHANGES, "path -"),
    Call("fchmod", 91, 52, Effect.CHANGES, "file -"),
    Call("fchmodat", 268, 53, Effect.CHANGES, "folder path -"),
    Call("chown", 92, None, Effect.CHANGES, "path - -"),
    Call("fchown", 93, 55, Effect.CHANGES, "file - -"),
    Call("lchown", 94, None, Effect.CHANGES, "path - -", False),
    Call("fchownat", 260, 54, Effect.CHANGES, "folder path - - at"),
    Call("utime", 132, None, Effect.CHANGES, "path in:16"),
    Call("utimes", 235, None, Effect.CHANGES, "path in:32"),
    Call("futimesat", 261, None, Effect.CHANGES, "folder path in:32"),
    Call("utimensat", 280, 88, Effect.CHANGES, "folder path in:32 at"),
    Call("setxattr", 188, 5, Effect.CHANGES, "path text in: - -"),
    Call("lsetxattr", 189, 6, Effect.CHANGES, "path text in: - -", False),
    Call("fsetxattr", 190, 7, Effect.CHANGES, "file text in: - -"),
    Call("removexattr", 197, 14, Effect.CHANGES, "path text"),
    Call("lremovexattr", 198, 15, Effect.CHANGES, "path text", False),
    Call("fremovexattr", 199, 16, Effect.CHANGES, "file text"),
    Call("mkdir", 83, None, Effect.CREATES, "path mode", False),
    Call("mkdirat", 258, 34, Effect.CREATES, "folder path mode", False),
    Call("mknod", 133, None, Effect.CREATES, "path mode -", False),
    Call("mknodat", 259, 33, Effect.CREATES, "folder path mode -", False),
    Call("symlink", 88, None, Effect.CREATES, "text path", False),
    Call("symlinkat", 266, 36, Effect.CREATES, "text folder path", False),
    Call("rmdir", 84, None, Effect.REMOVES, "path", False),
    Call("unlink", 87, None, Effect.REMOVES, "path", False),
    Call("unlinkat", 263, 35, Effect.REMOVES, "folder path -", False),
    Call("rename", 82, None, Effect.RENAMES, "path path", False),
    Call("renameat", 264, 38, Effect.RENAMES, "folder path folder path", False),
    Call("renameat2", 316, 276, Effect.RENAMES, "folder path folder path -", False),
    Call("link", 86, None, Effect.LINKS, "path path", False),
    Call("linkat", 265, 37, Effect.LINKS, "folder path folder path at", False),
    Call("chdir", 80, 49, Effect.ENTERS, "path"),
    Call("fchdir", 81, 50, Effect.ENTERS, "file"),
    Call("execve", 59, 221, Effect.ENTERS, "path"),
    Call("connect", 42, 203, Effect.ENTERS, "- address"),
    Call("bind", 49, 200, Effect.BINDS, "- address", False),
]

UNAVAILABLE = {
    "open_by_handle_at": 304 if MACHINE == "x86_64" else 265,
    "io_uring_setup": 425,
    "openat2": 437,
}
"""These reach files in ways that are not followed. They fail as on an old kernel, and programs do without."""
FIRST_UNKNOWN = 452
"""So does every call from Linux 6.6 on, since some of those change files."""
