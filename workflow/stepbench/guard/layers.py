"""A private, copy-on-write view of the file system, which is kept in ordinary folders.

A layer mirrors the file system's paths: the run's version of /home/me/best.pt is LAYER/home/me/best.pt.
Before anything in a folder changes, the folder is *listed* in the layer: each of its entries gets an empty
*stub* there, which stands for the original. From then on the layer's folder is the one that the run sees, so
the kernel itself lists, renames and deletes its entries. A stub is replaced by a copy before it is written.

Every path given here is absolute and holds no symbolic link, except perhaps as its last part.
"""

import errno
import functools
import os
import re
import shutil
import stat
from contextlib import suppress

from stepbench.guard.mounts import mount_point
from stepbench.guard.policy import is_inside

SUFFIX = ".stepbench-layer"
"""A layer's name ends with this, by which the short cut knows a working folder that lies in one."""
FILE_STUB = stat.S_IFREG | stat.S_ISVTX | 0o600
"""The mode of a file in a layer that stands for its original."""
_FOLDER_STUB = stat.S_IFDIR | stat.S_ISVTX | 0o700
"""The mode of a folder in a layer that is not listed there. It holds only the way to folders that are."""
_OF_PYTHON = re.compile(r"/lib(64)?/python\d[^/]*(/|$)")


class Layers:
    def __init__(self, top: str, below: str | None = None) -> None:
        """Changes go to `top`. `below` holds earlier ones, if it exists."""
        self.top = top
        self.roots = [top, below] if below else [top]
        self.changes = 0
        """It rises whenever a path may have come to mean another file."""

    def roots_of(self, folder: str) -> list[str]:
        """The layers that may hold this folder's entries, of which the first takes its changes."""
        return self.roots

    def may_change_elsewhere(self, folder: str) -> bool:
        """Whether another node may change what this folder holds, so that nothing about it may be cached."""
        return False

    def top_of(self, path: str) -> str:
        """The layer in which this entry is made, changed or removed."""
        return self.roots_of(os.path.dirname(path))[0]

    def folder(self, path: str) -> str:
        """The real folder that holds the entries of this one."""
        for root in self.roots_of(path):
            if _is_listed(root + path):
                return root + path
        return path

    def find(self, path: str) -> tuple[str, os.stat_result | None]:
        """Where the entry really is, and its status if it exists."""
        for root in self.roots_of(parent := os.path.dirname(path)):
            if not _is_listed(root + parent):
                continue
            status = lstat(place := root + path)
            if status and stat.S_ISDIR(status.st_mode):
                return (place := self.folder(path)), lstat(place)
            if not status or status.st_mode != FILE_STUB:
                return place, status
            if status.st_size:  # The stub was renamed, and says where its original is.
                with open(place, "rb") as stub:
                    return (place := os.fsdecode(stub.read())), lstat(place)
        status = lstat(path)
        if status and stat.S_ISDIR(status.st_mode) and (place := self.folder(path)) != path:
            return place, lstat(place)
        return path, status

    def is_untouched(self, folder: str) -> bool:
        """Whether no layer holds anything of this folder or of what is below it, nor lies below it itself."""
        for root in self.roots:
            status = lstat(root + folder)
            if is_inside(root, folder) or (
                status and (_is_listed(root + folder) or os.listdir(root + folder))
            ):
                return False
        return True

    def as_seen(self, place: str) -> str:
        """The path under which the run sees a real place."""
        for root in self.roots:
            if place.startswith(root) and place[len(root) : len(root) + 1] in ("", "/"):
                return place[len(root) :] or "/"
        return place

    def list_folder(self, path: str) -> str:
        """Makes the top layer's folder the one that the run sees, and returns it."""
        source, target = self.folder(path), self.roots_of(path)[0] + path
        if source == target:
            return target
        self._make_way_to(path)
        self.add_stubs(path, source)
        self.changes += 1
        return target

    def add_stubs(self, path: str, source: str) -> None:
        """Gives the top layer's folder a stub for each entry that it lacks, and marks it as listed."""
        target = self.roots_of(path)[0] + path
        with os.scandir(source) as entries:
            for entry in entries:
                with suppress(FileExistsError, FileNotFoundError):
                    _make_stub(entry, os.path.join(target, entry.name))
        original = os.stat(source)
        os.chmod(target, original.st_mode & 0o777 | 0o700)
        os.utime(target, ns=(original.st_atime_ns, original.st_mtime_ns))

    def slot(self, path: str) -> str:
        """The place in the top layer at which this entry can be made or removed."""
        return os.path.join(self.list_folder(os.path.dirname(path)), os.path.basename(path))

    def copy_up(self, path: str, with_content: bool = True) -> str:
        """Returns a place in the top layer at which this existing entry can be changed."""
        source, status = self.find(path)
        if status and stat.S_ISDIR(status.st_mode):
            return self.list_folder(path)
        target = self.slot(path)
        if source == target or not status or stat.S_ISLNK(status.st_mode):
            return target
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.ENOTSUP, "it is a device, a pipe or a socket")
        draft = f"{self.top}.draft"
        try:
            if with_content:
                shutil.copyfile(source, draft)
            else:
                os.close(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY))
            os.chmod(draft, status.st_mode & 0o777)
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))
            os.rename(draft, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(draft)
        return target

    def make_movable(self, path: str) -> str:
        """Returns the entry's place in the top layer, where it no longer rests on its name."""
        target = self.slot(path)
        source, status = self.find(path)
        if status and stat.S_ISDIR(status.st_mode):
            for name in os.listdir(self.list_folder(path)):
                self.make_movable(os.path.join(path, name))
        elif status and source != target and not stat.S_ISLNK(status.st_mode):
            with open(target, "wb") as stub:
                stub.write(os.fsencode(source))
        return target

    def hide(self, path: str) -> None:
        """Takes an entry out of the view, with all that is below it."""
        if self.is_visible(path):
            self.clear(self.slot(path))

    def clear(self, slot: str) -> None:
        if status := lstat(slot):
            (shutil.rmtree if stat.S_ISDIR(status.st_mode) else os.unlink)(slot)
            self.changes += 1

    def is_visible(self, path: str) -> bool:
        if path == "/":
            return True
        parent = os.path.dirname(path)
        if not (
            self.is_visible(parent) and (status := self.find(parent)[1]) and stat.S_ISDIR(status.st_mode)
        ):
            return False
        return self.find(path)[1] is not None

    def has_touched(self, path: str) -> bool:
        """Whether the run sees something other than the real file at this path."""
        return self.find(path)[0] != path or (os.path.lexists(path) and not self.is_visible(path))

    def freeze(self) -> None:
        """Turns the top layer into the one below, unless there is one. The view stays the same."""
        with suppress(OSError):  # There is one, or nothing was written.
            os.rename(self.top, self.roots[1])
            self.changes += 1

    def _make_way_to(self, path: str) -> None:
        place = self.roots_of(path)[0]
        for name in path.split("/"):
            with suppress(FileExistsError):
                os.mkdir(place := os.path.join(place, name), stat.S_IMODE(_FOLDER_STUB))


class NodeLayers(Layers):
    """The view of one node of several. All have one layer for their shared disks, and each has its own."""

    def __init__(self, shared: str, own: str, mounts: dict[str, bool]) -> None:
        super().__init__(shared)
        self.roots, self._mounts = [shared, own], mounts
        self._is_shared = functools.lru_cache(4096)(lambda folder: mounts[mount_point(folder, mounts)])

    def roots_of(self, folder: str) -> list[str]:
        return self.roots[:1] if self._is_shared(folder) else self.roots[1:]

    def may_change_elsewhere(self, folder: str) -> bool:
        """Installed packages are taken not to, or importing them would take several times as long."""
        return self._is_shared(folder) and not _OF_PYTHON.search(folder)

    def is_untouched(self, folder: str) -> bool:
        shared = (point for point, is_shared in self._mounts.items() if is_shared)
        return not any(is_inside(point, folder) for point in shared) and super().is_untouched(folder)


def lstat(place: str) -> os.stat_result | None:
    try:
        return os.lstat(place)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_listed(place: str) -> bool:
    status = lstat(place)
    # A folder inherits the set-group-id bit from its parent.
    return bool(status and stat.S_ISDIR(status.st_mode) and status.st_mode & ~stat.S_ISGID != _FOLDER_STUB)


def _make_stub(original: os.DirEntry[str], place: str) -> None:
    if original.is_symlink():
        os.symlink(os.readlink(original), place)
    elif original.is_dir():
        os.mkdir(place, stat.S_IMODE(_FOLDER_STUB))
    else:
        os.mknod(place, FILE_STUB)
