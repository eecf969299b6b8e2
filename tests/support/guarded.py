"""Runs programs under the guard on files, and on machines that lack one or another of the kernel's means."""

import ctypes
import errno
import hashlib
import os
import platform
import struct
import tempfile
from pathlib import Path

from stepbench.guard import lifetime, short_cut
from stepbench.guard.layers import SUFFIX
from stepbench.guard.policy import Policy
from stepbench.launch import guarding
from stepbench.processes.ranks import Launch, spawn
from stepbench.store import remove_tree
from stepbench.worker.guard_client import GUARD

_NUMBERS = {
    "x86_64": {
        "unshare": 272,
        "mount": 165,
        "pidfd_getfd": 438,
        "landlock": 444,
        "seccomp": 317,
        "ptrace": 101,
    },
    "aarch64": {
        "unshare": 97,
        "mount": 40,
        "pidfd_getfd": 438,
        "landlock": 444,
        "seccomp": 277,
        "ptrace": 117,
    },
}[platform.machine()]
MACHINES = {
    "with namespaces": [],
    "a default container": ["unshare", "mount", "pidfd_getfd"],
    "neither namespaces nor Landlock": ["unshare", "mount", "pidfd_getfd", "landlock"],
}


def as_on_a_machine_without(*calls):
    """For `preexec_fn`. It also takes every privilege from root, which is then an ordinary user with id 0."""

    def restrict():
        libc = ctypes.CDLL(None, use_errno=True)
        code = [(0x20, 0, 0, 0)]
        for call in calls:
            code += [(0x15, 0, 1, _NUMBERS[call]), (0x06, 0, 0, 0x50000 | errno.EPERM)]
        code = ctypes.create_string_buffer(
            b"".join(struct.pack("HBBI", *each) for each in [*code, (0x06, 0, 0, 0x7FFF0000)])
        )
        for capability in range(41):
            libc.prctl(24, *map(ctypes.c_ulong, (capability, 0, 0, 0)))  # PR_CAPBSET_DROP
        assert not libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0)))  # PR_SET_NO_NEW_PRIVS
        assert not libc.prctl(
            22, ctypes.c_ulong(2), struct.pack("HP", len(code) // 8, ctypes.addressof(code))
        )

    return restrict


def run_guarded(argv, cwd=".", writable=(), prepared=None, takes_short_cuts=True):
    """Returns the exit status, the output and the guard's findings."""
    home = Path(tempfile.mkdtemp()).resolve()
    (local := home / "local").mkdir()
    folders = [str(Path(each).resolve()) for each in (local, *writable)]
    policy = Policy(f"{home}/top{SUFFIX}", str(local), prepared, folders, ["/dev/shm", "/tmp"])
    env = os.environ | {GUARD: str(local), "PWD": str(Path(cwd).resolve())}
    if takes_short_cuts:
        env["LD_PRELOAD"] = str(short_cut.build(local))
    try:
        with lifetime.reaper() as mark:
            code = spawn(Launch(argv, env, Path(cwd).resolve(), local / "log", guard=policy), mark).wait()
        return code, (local / "log").read_text(errors="replace"), guarding.collect(local)
    finally:
        remove_tree(home)


def fingerprint(folder, skipped=("results", "stepbench-results")):
    """Every name, with its content, mode and times. A change that was undone still shows in its ctime."""
    found = {}
    for root, folders, files in os.walk(folder):
        if Path(root) == Path(folder):
            folders[:] = [name for name in folders if name not in skipped]
        for path in (Path(root, name) for name in (*folders, *files)):
            status = path.lstat()
            content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None
            found[str(path.relative_to(folder))] = (
                content,
                status.st_mode,
                status.st_mtime_ns,
                status.st_ctime_ns,
            )
    return found
