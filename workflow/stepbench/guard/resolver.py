"""Follows a path through the run's view, as the kernel would through the real file system."""

import errno
import os
import re
import stat
from typing import NamedTuple

from stepbench.guard.journal import Journal, Topic
from stepbench.guard.layers import Layers, lstat
from stepbench.guard.policy import Policy, is_inside

_MOST_LINKS = 40
_MOST_CACHED = 100_000
_NO_FILES = ("/proc/", "/sys/", "/dev/")
"""These hold devices and the kernel's state. /dev/shm holds files, and is among the temporary folders."""
_INSTALLED_BYTECODE = re.compile(r"/lib(64)?/python\d[^/]*/(.*/)?__pycache__(/|$)")
_OWN_BYTECODE = re.compile(rf"{re.escape(os.path.dirname(os.path.dirname(__file__)))}/(.*/)?__pycache__(/|$)")


class Entry(NamedTuple):
    path: str
    """As the run sees it, without links."""
    place: str
    """Where it really is, or would be."""
    status: os.stat_result | None
    """None if it does not exist."""
    is_writable: bool
    """The run may really change it."""
    is_direct: bool
    """The kernel would find the same place by itself."""

    @property
    def is_folder(self) -> bool:
        return bool(self.status and stat.S_ISDIR(self.status.st_mode))


class Resolver:
    def __init__(self, policy: Policy, layers: Layers, journal: Journal) -> None:
        self._policy, self._layers, self._journal = policy, layers, journal
        self._writable = tuple(each[:-1] if each.endswith("--*") else f"{each}/" for each in policy.writable)
        self._temporary = tuple(os.path.join(folder, "") for folder in policy.temporary)
        self._reachable = (*self._writable, *(f"{root}/" for root in layers.roots))
        """These can be named in full, even where a folder above them is hidden or was deleted."""
        self._made: set[str] = set()
        """The temporary files and folders that the run really made."""
        self._folders: dict[str, Entry] = {}

    def forget(self, folder: str | None = None) -> None:
        """Drops what is cached of one folder, or of all."""
        if folder is None:
            self._folders.clear()
        else:
            self._folders.pop(folder, None)

    def resolve(self, path: str, follows_link: bool, thread: int) -> Entry:
        """`path` is absolute. It raises as the kernel would, unless only the last part is missing."""
        head, _, name = path.rpartition("/")
        if name in ("", ".", ".."):
            return self._walk(path, True, thread)
        if (folder := self._folders.get(head)) is None:
            folder = self._walk(head, True, thread)
            if not folder.is_folder:
                return self._walk(path, follows_link, thread)
            stays = not (
                head.startswith(("/proc", "/dev/fd")) or self._layers.may_change_elsewhere(folder.path)
            )
            if stays and len(self._folders) < _MOST_CACHED:
                self._folders[head] = folder
        entry = self._step(folder, name)
        if follows_link and entry.status and stat.S_ISLNK(entry.status.st_mode):
            return self._walk(path, True, thread)
        return entry

    def claim(self, entry: Entry) -> Entry:
        """Lets the run really make a temporary file, which other processes and sockets may need to find."""
        if os.path.dirname(entry.path) not in self._policy.temporary or os.path.lexists(entry.path):
            return entry
        self._journal.add(Topic.TEMPORARY, entry.path)
        return entry._replace(place=entry.path, is_writable=True)

    def _walk(self, path: str, follows_link: bool, thread: int) -> Entry:
        entry, left, links = self._start(is_direct=True), path.split("/")[::-1], 0
        while left:
            name = left.pop()
            is_a_dead_end = not entry.is_folder and not self._leads_somewhere(entry, [name, *left[::-1]])
            if is_a_dead_end and (entry.status or any([name, *left])):
                code = errno.ENOTDIR if entry.status else errno.ENOENT
                raise OSError(code, os.strerror(code))
            if name in ("", "."):
                continue
            if name == "..":
                is_direct = entry.is_direct and (entry.place == entry.path or _is_a_real_folder(entry.path))
                entry = self._at(os.path.dirname(entry.path), is_direct, has_layer=True)
                continue
            if entry.path == "/proc" and name in ("self", "thread-self"):
                name = str(thread)
            folder, entry = entry, self._step(entry, name)
            if not (entry.status and stat.S_ISLNK(entry.status.st_mode) and (left or follows_link)):
                continue
            target, links = os.readlink(entry.place), links + 1
            if links > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            if is_inside(entry.path, "/proc") and not _is_the_path_of(entry.place, target):
                entry = entry._replace(status=os.stat(entry.place))  # It is a pipe, or a file without a name.
                continue
            is_direct = entry.is_direct and entry.place == entry.path
            entry = self._start(is_direct) if target.startswith("/") else folder._replace(is_direct=is_direct)
            left += target.split("/")[::-1]
        return entry

    def _leads_somewhere(self, missing: Entry, names: list[str]) -> bool:
        return os.path.join(missing.path, *names, "").startswith(self._reachable) and not missing.is_writable

    def _start(self, is_direct: bool) -> Entry:
        return self._at("/", is_direct, has_layer=True)

    def _step(self, folder: Entry, name: str) -> Entry:
        path = os.path.join(folder.path, name)
        if path in self._layers.roots:  # The run has entered or opened one of its own folders.
            return self._start(is_direct=False)
        return self._at(path, folder.is_direct, has_layer=folder.place != folder.path)

    def _at(self, path: str, is_direct: bool, has_layer: bool) -> Entry:
        if self._is_writable(path):
            return Entry(path, path, lstat(path), True, is_direct)
        status = None if has_layer else lstat(path)
        if has_layer or (status and stat.S_ISDIR(status.st_mode)):
            place, status = self._layers.find(path) if path != "/" else self._root()
            return Entry(path, place, status, False, is_direct)
        return Entry(path, path, status, False, is_direct)

    def _root(self) -> tuple[str, os.stat_result | None]:
        return (place := self._layers.folder("/")), lstat(place)

    def _is_writable(self, path: str) -> bool:
        folder = path + "/"
        if folder.startswith(self._writable):
            return True
        if "__pycache__" in path and (_INSTALLED_BYTECODE.search(path) or _OWN_BYTECODE.match(path)):
            return True
        if not folder.startswith(self._temporary):
            return folder.startswith(_NO_FILES)
        tops = {top + path[len(top) :].partition("/")[0] for top in self._temporary if path.startswith(top)}
        if tops.isdisjoint(self._made):
            self._made.update(text for topic, text in self._journal.news() if topic == Topic.TEMPORARY)
        return not tops.isdisjoint(self._made)


def _is_a_real_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _is_the_path_of(link: str, target: str) -> bool:
    """A link in /proc leads to an open file whatever its text says, which may be `pipe:[7]`."""
    return os.path.lexists(os.path.join(os.path.dirname(link), target))
