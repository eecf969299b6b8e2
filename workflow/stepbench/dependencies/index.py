"""Gives a point a new id once something that its runs depended on has changed.

What a run reads is known only afterwards, so it is kept beside the runs, under the point's first id. With a
new id, no figure, round, checkpoint or parity pass can mix the old and the new, and undoing an edit brings
the old runs back.
"""

import functools
import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from stepbench import records
from stepbench.records import Dependencies, FileState, Point, Products, digest, file_digest
from stepbench.store import Store

LARGEST_READ_BYTES = 2**24
"""A larger file is known by its size and time."""
Record = TypeVar("Record", bound=records.Stored)


class DependencyIndex:
    """Finds which of the runs' files have changed. It looks at each once, so it serves for one moment."""

    def __init__(self, store: Store, folder: Path) -> None:
        self._root, self._folder = store.dependencies, folder
        self.stat = functools.cache(self._look)

    def current_id(self, origin: str, shell: dict[str, str]) -> str:
        """Gives the id of the runs that still stand, or a new one if something has changed for all."""
        recorded = self._recorded(origin)
        changed = {point: self._changed(entries, shell) for point, entries in recorded.items()}
        if standing := [point for point, changes in changed.items() if not changes]:
            return min(standing)
        names = sorted({name for changes in changed.values() for name in changes})
        now = [(name, shell.get(name) or os.environ.get(name) or self._content(name)) for name in names]
        return digest([origin, sorted(recorded), now]) if recorded else origin

    def changes(self, point: Point, shell: dict[str, str]) -> list[str]:
        """Lists the files and variables that are no longer as the point's runs found them."""
        return self._changed(self._recorded(point.origin).get(point.id, []), shell)

    def read_by(self, point: Point) -> dict[str, str]:
        """Gives the files that a point's runs read, each with what stood for its content at the time."""
        entries = self._recorded(point.origin).get(point.id, []) if point.origin else []
        return {
            name: then.digest[:12] or (f"{then.size:,} bytes" if then.size >= 0 else "missing")
            for entry in entries
            for name, then in entry.files.items()
            if name not in self.products
        }

    def state(self, name: str) -> FileState:
        found = self.stat(name)
        if not 0 <= found.size <= LARGEST_READ_BYTES:
            return found
        try:
            return msgspec.structs.replace(found, digest=_digest((self._folder / name).absolute(), found))
        except OSError:
            return found

    def record(self, point: Point, read: list[str], variables: Iterable[str] = ()) -> None:
        files = {name: self.state(name) for name in sorted(read)}
        entry = Dependencies(
            point.id, point.shell, files, {name: _exported(name) for name in sorted(variables)}
        )
        _keep(self._root / point.origin, point.id, entry)

    def record_products(self, names: set[str]) -> None:
        if new := names - self.products:
            _keep(self._root / "written", "paths", Products(sorted(new)))
            self.products |= new

    @functools.cached_property
    def products(self) -> set[str]:
        entries = _entries(self._root / "written", Products).values()
        return {name for entry in entries if entry for name in entry.paths}

    def _recorded(self, origin: str) -> dict[str, list[Dependencies]]:
        """Loads the records by point. A damaged one counts as a change, so its point is measured again."""
        found: dict[str, list[Dependencies]] = {}
        for path, whole in _entries(self._root / origin, Dependencies).items():
            entry = whole or Dependencies(path.name.partition("-")[0], {f"the damaged {path}": "?"}, {})
            found.setdefault(entry.point, []).append(entry)
        return found

    def _changed(self, entries: list[Dependencies], shell: dict[str, str]) -> list[str]:
        variables = {name for entry in entries for name, _ in entry.shell.items() ^ shell.items()}
        variables |= {
            name for entry in entries for name, then in entry.variables.items() if then != _exported(name)
        }
        files = {name for entry in entries for name, then in entry.files.items() if self._differs(name, then)}
        return sorted(variables | {name for name in files if name not in self.products})

    def _differs(self, name: str, then: FileState) -> bool:
        now = self.stat(name)
        if now.size != then.size or not then.digest:
            return (now.size, now.mtime_ns) != (then.size, then.mtime_ns)
        is_untouched = (now.mtime_ns, now.ctime_ns) == (then.mtime_ns, then.ctime_ns)
        return not is_untouched and self.state(name).digest != then.digest

    def _content(self, name: str) -> str:
        state = self.state(name)
        return state.digest or f"{state.size} {state.mtime_ns}"

    def _look(self, name: str) -> FileState:
        with suppress(OSError):
            if stat.S_ISREG((found := (self._folder / name).stat()).st_mode):
                return FileState(found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        return FileState()


def _exported(name: str) -> str:
    return digest(os.environ.get(name))


@functools.lru_cache(maxsize=2**14)
def _digest(path: Path, state: FileState) -> str:
    return file_digest(path)[:16]


def _keep(folder: Path, owner: str, entry: records.Stored) -> None:
    """Saves a record under a name made from its content, so that runs which read the same share one."""
    if not _loaded(path := folder / f"{owner}-{digest(msgspec.to_builtins(entry))}.json", type(entry)):
        records.save(path, entry)


def _entries(folder: Path, kind: type[Record]) -> dict[Path, Record | None]:
    return {path: _loaded(path, kind) for path in folder.glob("[!.]*.json")}


def _loaded(path: Path, kind: type[Record]) -> Record | None:
    with suppress(FileNotFoundError, records.Damaged):
        return records.load(path, kind)
    return None
