"""Finds which files one launch of a user's program read and wrote."""

import glob
import os
import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stepbench.dependencies import git
from stepbench.guard.layers import Layers
from stepbench.records import Request
from stepbench.store import reads_path
from stepbench.store.installation import PACKAGE
from stepbench.worker.attach import file_reads as notes

_SYSTEM = ("/etc", "/run", "/var", "/lib", "/lib64", "/bin", "/sbin", "/usr/bin", "/usr/lib", "/usr/share")
_TEMPORARY = re.compile(r"stepbench-|torchinductor_|torchelastic_|pymp-")
_WORD = re.compile(r"[\w.~+@/-]{1,255}")
_BESIDE_THE_SCRIPT = re.compile(r"""(?:\$\w+|[})])"?/([\w./-]{1,255}\.(?:sh|bash|env))\b""")
"""Matches a file named from the script's own folder, as in `. "$(dirname "$0")/vars.sh"`."""
_SOURCED = re.compile(r"""(?m)(?:^|[\s;&|])(?:\.|source)[ \t]+["']?([\w./-]{1,255})["']?(?=[\s;&|]|$)""")
"""Matches a sourced file, which counts even while missing, as in `[ -f local.cfg ] && . ./local.cfg`."""
_EXPANDED = re.compile(r"\$\{?([A-Za-z_]\w*)")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_IS_PYTHON = re.compile(r"(^|[\s/])(python[\d.]*|torchrun|accelerate|deepspeed)(\s|$)|\.py\b")
_LARGEST_SCRIPT_BYTES = 2**18
_NEAR = 2


@dataclass
class Reads:
    """Holds the files that a launch read and wrote, by their paths from the config's folder."""

    seen: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    """Gives each file's size and modification time at first read, or None if the command only names it."""
    opened: set[Path] = field(default_factory=set)
    """Holds all files that it read or names, watched or not, by their whole paths."""
    wrote: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    """Names the environment variables that the user's code or command read."""
    warnings: list[str] = field(default_factory=list)
    missed: str = ""
    """Says why the setting `python` had no effect."""


class _Note(NamedTuple):
    kind: str
    size: int
    mtime_ns: int
    path: Path


def take(request: Request, layers: Layers | None) -> Reads:
    """Reads and removes the processes' notes, whose paths are not masked. `layers` hold what the run saw."""
    found, places, taken = Reads(), _Places(request), _take_notes(Path(request.folder))
    kinds, point = {note.kind for note in taken}, request.point
    tracked = git.tracked(point.checkout) if point.checkout else frozenset()
    found.opened = {note.path for note in taken if note.kind == notes.READ and note.size > 0}
    if layers:
        taken = [note for note in taken if _is_of_a_real_file(note, layers)]
    prefixes = {note.path for note in taken if note.kind == notes.STARTED}
    if point.interpreter and prefixes and Path(point.interpreter.prefix) not in prefixes:
        found.missed = f"python: the command started the Python of {min(prefixes)} instead"
    for kind, size, mtime_ns, path in taken:
        if kind == notes.VARIABLE:
            found.variables.add(str(path))
        elif kind == notes.PACKAGE:
            found.seen |= {places.name(each): None for each in _metadata(path) if places.is_shared(each)}
        elif kind in (notes.READ, notes.WROTE) and path not in tracked and places.is_watched(path):
            if kind == notes.WROTE:
                found.wrote.add(places.name(path))
            elif (name := places.name(path)) not in found.wrote:
                found.seen.setdefault(name, (size, mtime_ns))
    if point.argv:
        found.opened.update(in_the_command := _named(point.argv, places.cwd))
        scripts = (path.read_text(errors="replace") for path in in_the_command if _is_a_shell_script(path))
        found.variables.update(_EXPANDED.findall(" ".join([*point.argv, *scripts])))
        named = (
            places.name(path) for path in in_the_command if path not in tracked and places.is_watched(path)
        )
        found.seen = dict.fromkeys(name for name in named if name not in found.wrote) | found.seen
        if notes.STARTED not in kinds and _IS_PYTHON.search(" ".join([*point.argv, *found.seen])):
            found.warnings.append(
                "its Python ran with `-I` or another PYTHONPATH, so what it imports and reads is not "
                "watched; add to PYTHONPATH and do not replace it, or list such files under `sources`"
            )
    if notes.FULL in kinds:
        found.warnings.append(f"only the first {notes.MOST_DATA_FILES} data files that it read are watched")
    return found


def _take_notes(folder: Path) -> list[_Note]:
    taken, trace = [], reads_path(folder)
    for file in sorted(trace.parent.glob(f"{trace.name}.*")):
        for note in dict.fromkeys(os.fsdecode(file.read_bytes()).split("\0")[:-1]):
            kind, size, mtime_ns, path = note.split(" ", 3)
            taken.append(_Note(kind, int(size), int(mtime_ns), Path(path)))
        file.unlink()
    return taken


def _is_of_a_real_file(note: _Note, layers: Layers) -> bool:
    """Says whether a note is of a real file. What a run wrote into its view is gone, unlike the original."""
    if note.kind not in (notes.READ, notes.WROTE):
        return True
    if note.kind == notes.READ:
        with suppress(OSError):
            real = note.path.stat()
            if (real.st_size, real.st_mtime_ns) == (note.size, note.mtime_ns):
                return True
        if note.size < 0 and not note.path.exists():
            return True
        if note.size >= 0 and not note.path.exists():  # The run made it, and has moved or deleted it since.
            return False
    return not layers.has_touched(os.path.realpath(note.path))


class _Places:
    """Decides which of the files that a run opened are watched, and by which path they are stored."""

    def __init__(self, request: Request) -> None:
        results = Path(request.results)
        self.cwd, self._is_remote = Path(request.cwd).resolve(), request.point.is_remote
        self._ours = (results.absolute(), results.resolve(), PACKAGE)
        self._temporary = Path(tempfile.gettempdir())

    def name(self, path: Path) -> str:
        """Gives the path to store: relative near the config, as such files are taken to move with it."""
        relative = os.path.relpath(path, self.cwd)
        steps_up = Path(relative).parts.count("..")
        return relative if steps_up <= min(_NEAR, max(0, len(self.cwd.parts) - 2)) else str(path)

    def is_watched(self, path: Path) -> bool:
        inside = path.relative_to(os.path.commonpath([path, self.cwd])).parts
        if any(path.is_relative_to(folder) for folder in self._ours) or not _is_text(str(path)):
            return False
        # Hidden folders hold caches, logins and version control.
        is_recipe = (
            path.name.endswith(notes.SOURCES) and path.is_relative_to(self.cwd) and self.cwd != Path.home()
        )
        is_hidden = any(part.startswith(".") for part in inside[:-1])
        if ".cache" in inside or (is_hidden and not is_recipe and path.suffix != ".py"):
            return False
        if path.exists() and not path.is_file():
            return False
        if path.is_relative_to(self.cwd):
            return True
        if path.is_relative_to(self._temporary) and _TEMPORARY.match(str(path.relative_to(self._temporary))):
            return False
        is_system = path.name.startswith(".") or any(path.is_relative_to(folder) for folder in _SYSTEM)
        return self.is_shared(path) and not is_system

    def is_shared(self, path: Path) -> bool:
        """Says whether planning can see a file, which it cannot on another machine's own disks."""
        with suppress(OSError):
            return not self._is_remote or path.stat().st_dev == self.cwd.stat().st_dev
        return False


def _metadata(package: Path) -> list[Path]:
    """Gives an installed package's METADATA, or its top file where the distribution has another name."""
    pattern = f"{glob.escape(package.name.removesuffix('.py'))}-[0-9]*.dist-info/METADATA"
    tops = (file for file in (package, package / "__init__.py") if file.suffix == ".py" and file.is_file())
    return [] if package.name == "stepbench" else list(package.parent.glob(pattern)) or list(tops)


def _named(argv: list[str], cwd: Path) -> list[Path]:
    """Lists the files that the arguments name, and that the shell scripts among them name in turn."""
    found: dict[Path, None] = {}
    words = [word for text in argv for word in (text, text.partition("=")[2], *_WORD.findall(text))]
    for word in words:
        with suppress(OSError):
            if (path := Path(os.path.normpath(cwd / word))) not in found and path.is_file():
                found[path] = None
                if _is_a_shell_script(path):
                    text = _COMMENT.sub("", path.read_text(errors="replace"))
                    sourced = (Path(os.path.normpath(cwd / each)) for each in _SOURCED.findall(text))
                    found |= {each: None for each in sourced if not each.exists()}
                    words += (each for each in _WORD.findall(text) if not each.endswith(".md"))
                    words += (str(path.parent / each) for each in _BESIDE_THE_SCRIPT.findall(text))
    return list(found)


def _is_a_shell_script(path: Path) -> bool:
    is_one = path.suffix in (".sh", ".bash", ".env") and path.is_file()
    return is_one and path.stat().st_size < _LARGEST_SCRIPT_BYTES


def _is_text(name: str) -> bool:
    return name == name.encode(errors="replace").decode()
