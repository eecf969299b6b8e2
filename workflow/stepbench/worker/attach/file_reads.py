"""Notes which files this process reads and writes, each once and at once, since it may never exit cleanly.

A note is its kind, the file's size and modification time just then, and its path. A NUL ends it. The
note of an environment variable has its name in place of a path.
"""

from __future__ import annotations

import os
import sys

from stepbench.worker.attach import variable_reads

TRACE = "STEPBENCH_TRACE"
"""Names the notes' file, to which each host adds its name: appending over NFS is not atomic."""
READ, WROTE, PACKAGE, STARTED, FULL, VARIABLE = "r", "w", "p", "s", "f", "v"
SOURCES = (".py", ".sh", ".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".conf", ".gin", ".jsonnet")
MOST_DATA_FILES = 500
"""Past this many files a loader's reads go unnoted, and cost it next to nothing."""
_MOST_SOURCES = 5000
_SYSTEM = ("/proc/", "/sys/", "/dev/")
_WRITING = os.O_WRONLY | os.O_RDWR
_NAMES_A_FILE = {"open": 0, "import": 1, "ctypes.dlopen": 0, "os.rename": 1, "os.remove": 0}


def watch(trace: str) -> None:
    if not hasattr(sys, "addaudithook"):
        return
    notes = _Notes(f"{trace}.{os.uname().nodename}")

    def hook(event: str, arguments: tuple[object, ...]) -> None:
        # Python calls this for much else, `id` included, so nothing may come before this line.
        if event in _NAMES_A_FILE:
            try:  # noqa: SIM105 (contextlib is slow to import)
                notes.take(event, arguments)
            except Exception:  # it would become the program's own
                pass

    notes.write(STARTED, sys.prefix)
    sys.addaudithook(hook)
    sys.meta_path.append(notes)
    variable_reads.watch(lambda name: notes.once(VARIABLE, name))


class _Notes:
    def __init__(self, file: str) -> None:
        self._file = file
        self._seen: set[tuple[str, str]] = {(READ, file), (WROTE, file)}
        self._left = {True: _MOST_SOURCES, False: MOST_DATA_FILES}
        self._unwatched = (*_SYSTEM, os.path.dirname(os.__file__) + "/", __file__.rpartition("worker/")[0])

    def take(self, event: str, arguments: tuple[object, ...]) -> None:
        name, flags = arguments[_NAMES_A_FILE[event]], arguments[2] if event == "open" else 0
        if not isinstance(name, (str, bytes, os.PathLike)) or not isinstance(flags, int):
            return
        if event.startswith("os.") and arguments[-1] not in (None, -1):  # relative to a folder's descriptor
            return
        path = os.path.abspath(os.fsdecode(name))
        library, mark, inside = path.rpartition("-packages/")
        if library.endswith(("/site", "/dist")):
            self.once(PACKAGE, library + mark + inside.partition("/")[0])
        elif not path.startswith(self._unwatched):
            folder, mark, cached = path.rpartition("/__pycache__/")
            writes = event.startswith("os.") or flags & _WRITING
            if mark and not writes:
                self.once(READ, f"{folder}/{cached.partition('.')[0]}.py")
            elif not mark:
                if not writes or (flags & os.O_RDWR and not flags & os.O_TRUNC):
                    self.once(READ, path)
                if writes:
                    self.once(WROTE, path)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Notes each optional module that is missing, of which it hears as the last finder."""
        if (
            search := (name, str(sys.path))
        ) in self._seen:  # Accelerate looks for a missing package in every step.
            return
        self._seen.add(search)
        entries = (os.path.abspath(entry) + "/" for entry in sys.path if isinstance(entry, str) and not path)
        try:
            for folder in entries:
                if os.path.isdir(folder) and (
                    folder.endswith("-packages/") or not folder.startswith(self._unwatched)
                ):
                    self.once(READ, f"{folder}{name}.py")
                    self.once(READ, f"{folder}{name}/__init__.py")
        except OSError:  # it would become the program's own
            pass

    def once(self, kind: str, path: str) -> None:
        is_source = kind == PACKAGE or path.endswith(SOURCES)
        if (kind, path) in self._seen or (kind == READ and self._left[is_source] < 0):
            return
        self._seen.add((kind, path))
        self._left[is_source] -= kind == READ
        self.write(FULL if kind == READ and self._left[is_source] < 0 else kind, path)

    def write(self, kind: str, path: str) -> None:
        try:
            stat = os.stat(path)
            size, mtime_ns = stat.st_size, stat.st_mtime_ns
        except OSError:
            size = mtime_ns = -1
        # Opened anew each time: a program may close descriptors that it does not know.
        descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, os.fsencode(f"{kind} {size} {mtime_ns} {path}\0"))
        finally:
            os.close(descriptor)
