"""The data that a point's first launch made before its first step, which its later launches start from.

Only files that are new and finished are kept. So every launch finds the user's own files as they really are.
"""

import glob
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

from stepbench.guard.layers import FILE_STUB, Layers, lstat
from stepbench.guard.policy import is_inside

_SHARED_AND_WRITABLE = re.compile(r"^\S+ .w.s(?: \S+){3} +(/.*)$", re.MULTILINE)
"""A line of /proc/PID/maps."""


def keep(layers: Layers) -> None:
    """As training begins: turns the top layer into the prepared one. The run's view stays the same."""
    prepared = layers.roots[1]
    layers.freeze()
    os.close(os.open(f"{prepared}.open", os.O_CREAT | os.O_WRONLY, 0o600))
    for place, is_also_read in dict(_open_for_writing(prepared)).items():
        with suppress(OSError):
            path = layers.as_seen(place)
            if layers.find(path)[0] != place:  # Another rank's supervisor has seen to it.
                continue
            os.unlink(slot := layers.slot(path))
            if is_also_read:  # It may be finished, as a memory map of tokens is. That shows after the run.
                with open(f"{prepared}.open", "ab") as doubtful:
                    doubtful.write(os.fsencode(f"{_digest(place)} {place}\0"))
                os.link(place, slot)
            else:
                os.rename(place, slot)
            layers.changes += 1


def tidy(prepared: str) -> None:
    """Before a later launch: drops what training went on to change, and all changes to the user's files."""
    if os.path.exists(f"{prepared}.open"):  # This is the second launch.
        with open(f"{prepared}.open", "rb") as doubtful:
            entries = os.fsdecode(doubtful.read()).split("\0")[:-1]
        for digest, _, place in (entry.partition(" ") for entry in entries):
            if os.path.isfile(place) and _digest(place) != digest:
                os.unlink(place)
        _drop_renamed_originals(prepared)
        os.unlink(f"{prepared}.open")
    _restore_originals(Layers(prepared), "/")


def _drop_renamed_originals(prepared: str) -> None:
    """With the new folders that they were moved into, since the script will want to move them again."""
    for folder, _, names in os.walk(prepared):
        for place in (os.path.join(folder, name) for name in names):
            if (status := lstat(place)) and status.st_mode == FILE_STUB and status.st_size:
                while not os.path.isdir(os.path.dirname(place).removeprefix(prepared) or "/"):
                    place = os.path.dirname(place)
                Layers(prepared).clear(place)


def _restore_originals(layers: Layers, folder: str) -> None:
    """It also brings a listing up to date, where the user has added or removed files meanwhile."""
    if not os.path.isdir(place := layers.top + folder):
        return
    for name in os.listdir(place):
        path = os.path.join(folder, name)
        if _is_a_folder(path) and _is_a_folder(layers.top + path):
            _restore_originals(layers, path)
        elif _is_a_folder(layers.top + path):
            if os.path.lexists(path) or layers.folder(path) == path:
                shutil.rmtree(layers.top + path)
        elif os.path.lexists(path) != (layers.find(path)[0] == path):
            os.unlink(layers.top + path)
    if layers.folder(folder) != folder:
        layers.add_stubs(folder, folder)


def _open_for_writing(layer: str) -> Iterator[tuple[str, bool]]:
    """Each such file in the layer, and whether it is open for reading too."""
    for descriptor in glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            place = os.readlink(descriptor)
            if is_inside(place, layer) and (mode := os.lstat(descriptor).st_mode) & stat.S_IWUSR:
                yield place, bool(mode & stat.S_IRUSR)
    for maps in glob.glob("/proc/[0-9]*/maps"):
        with suppress(OSError), open(maps, "rb") as file:
            mapped = _SHARED_AND_WRITABLE.findall(text) if layer in (text := os.fsdecode(file.read())) else []
            yield from ((place, True) for place in mapped if is_inside(place, layer))


def _is_a_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _digest(place: str) -> str:
    with open(place, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
