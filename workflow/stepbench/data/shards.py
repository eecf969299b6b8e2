"""Features on disk. Each part of a feature set is a folder: one raw array per column, and a `shard.json`."""

import functools
import math
import os
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from stepbench import records
from stepbench.errors import InputError
from stepbench.records import Shard, Values

Columns = dict[str, NDArray[Any]]


class Rows(Protocol):
    def __len__(self) -> int: ...

    def take(self, indices: NDArray[np.int64]) -> Columns: ...


def part_folder(features: Path, part: int) -> Path:
    return features / f"part-{part:05}"


def write_shard(folder: Path, blocks: Iterable[Columns], facts: Values, skipped: dict[str, str]) -> Shard:
    """Appends each block's rows to the columns. The first column counts the rows; others may be ragged.

    `facts` and `skipped` are read after the last block.
    """
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rows, columns = 0, dict[str, tuple[str, list[int]]]()
    with ExitStack() as stack:
        files: dict[str, BinaryIO] = {}
        for block in blocks:
            rows += len(next(iter(block.values())))
            for name, array in block.items():
                if name not in files:
                    files[name] = stack.enter_context((folder / f"{name}.bin").open("wb"))
                    columns[name] = (array.dtype.str, [0, *array.shape[1:]])
                files[name].write(array.tobytes())
                columns[name][1][0] += len(array)
        for file in files.values():
            file.flush()
            os.fsync(file.fileno())
    shard = Shard(rows=rows, columns=columns, facts=facts, skipped=skipped)
    records.save(folder / "shard.json", shard)
    return shard


def whole_shard(folder: Path) -> Shard | None:
    """Loads the shard's description, or gives None if it is missing or one of its arrays is cut short."""
    try:
        shard = records.load(folder / "shard.json", Shard)
        for name, (dtype, shape) in shard.columns.items():
            # An array of objects would be read as pointers.
            if not re.fullmatch(r"[<>|][biuf][1248]", dtype):
                return None
            if (folder / f"{name}.bin").stat().st_size != np.dtype(dtype).itemsize * math.prod(shape):
                return None
    except (FileNotFoundError, records.Damaged):
        return None
    return shard


class Features:
    """Presents all parts of a feature set, memory-mapped, as one table."""

    def __init__(self, folder: Path) -> None:
        self._parts: list[tuple[Path, Shard]] = []
        for part in sorted(folder.glob("part-*")):
            if (shard := whole_shard(part)) is None:
                raise InputError(f"{part} is damaged; run the sweep again to extract it anew")
            if shard.rows:
                self._parts.append((part, shard))
        if not self._parts:
            raise InputError(f"{folder} holds no features")
        self.facts = [shard.facts for _, shard in self._parts]
        self._starts = np.cumsum([0, *(shard.rows for _, shard in self._parts)])
        # Every mapping holds a file descriptor, of which a process often has only 1,024.
        self.part = functools.lru_cache(512 // len(self._parts[0][1].columns))(self._map)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, indices: NDArray[np.int64], only: Collection[str] = ()) -> Columns:
        layout = {name: form for name, form in self._parts[0][1].columns.items() if not only or name in only}
        taken = {name: np.empty((len(indices), *shape[1:]), dtype) for name, (dtype, shape) in layout.items()}
        parts = np.searchsorted(self._starts, indices, side="right") - 1
        for part in np.unique(parts).tolist():
            here = parts == part
            columns = self.part(part)
            for name in taken:
                taken[name][here] = columns[name][indices[here] - self._starts[part]]
        return taken

    def _map(self, part: int) -> Columns:
        folder, shard = self._parts[part]
        return {
            name: np.asarray(np.memmap(folder / f"{name}.bin", np.dtype(dtype), "r", shape=tuple(shape)))
            for name, (dtype, shape) in shard.columns.items()
        }


class RowsInMemory:
    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def take(self, indices: NDArray[np.int64]) -> Columns:
        return {name: column[indices] for name, column in self._columns.items()}
