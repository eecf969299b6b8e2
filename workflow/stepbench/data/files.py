"""Finds a dataset's files and fingerprints them."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from stepbench.errors import InputError

READ_BUDGET_BYTES = 64 * 2**20
SAMPLED_FILES = 512
_BLOCK_BYTES = 2**14


class File(NamedTuple):
    name: str
    """The path relative to the dataset's folder; empty when the dataset is a single file."""
    size: int


def list_files(root: Path, wanted: Callable[[str], bool] = lambda name: True) -> list[File]:
    """Lists the files under `root`, or `root` itself, in an order that survives a copy. Skips hidden ones."""
    if root.is_file():
        return [File("", root.stat().st_size)]
    if not root.is_dir():
        raise InputError(f"{root} does not exist; paths are relative to the config file")
    return sorted(file for file in _walk(root, "", {root.resolve()}) if wanted(file.name))


def _walk(folder: Path, prefix: str, ancestors: set[Path]) -> Iterator[File]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in ("__MACOSX", "Thumbs.db", "desktop.ini"):
                continue
            if not entry.is_dir():
                yield File(prefix + entry.name, entry.stat().st_size)
            elif (real := Path(entry).resolve()) not in ancestors:
                yield from _walk(Path(entry), f"{prefix}{entry.name}/", ancestors | {real})


def fingerprint(root: Path, files: Sequence[File], by_name: bool = True) -> str:
    """Hashes every name and size, and of the content: all of it when small, else an even sample."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(os.fsencode(f"{file.name if by_name else None}\0{file.size}\0"))
    small = len(files) <= 8 * SAMPLED_FILES and sum(file.size for file in files) <= READ_BUDGET_BYTES
    sampled = files if small else files[:: -(-len(files) // SAMPLED_FILES)]
    for file in sampled:
        blocks = READ_BUDGET_BYTES // len(sampled) // _BLOCK_BYTES
        with (root / file.name).open("rb") as stream:
            if small or file.size <= blocks * _BLOCK_BYTES:
                digest.update(stream.read())
                continue
            for block in range(blocks):
                stream.seek(block * (file.size - _BLOCK_BYTES) // (blocks - 1))
                digest.update(stream.read(_BLOCK_BYTES))
    return digest.hexdigest()
