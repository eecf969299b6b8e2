"""Reads NVIDIA's HDF5 shards of masked sentence pairs as the rows of `stepbench.data.sentence_pairs`."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from stepbench.data.files import File
from stepbench.data.shards import Columns
from stepbench.errors import InputError

VOCABULARY = 30522
"""The vocabulary size of the recipe's tokenizer. A file with larger ids increases it."""

_ARRAYS = (
    "input_ids",
    "input_mask",
    "segment_ids",
    "masked_lm_positions",
    "masked_lm_ids",
    "next_sentence_labels",
)
_BLOCK_ROWS = 8192


def shards_among(root: Path, files: list[File]) -> list[File]:
    """Picks the HDF5 files. As in the recipe, if any has `training` in its name, only those count."""
    shards = [file for file in files if (root / file.name).suffix.lower() in (".hdf5", ".h5")]
    if shards and not importlib.util.find_spec("h5py"):
        raise InputError("HDF5 shards need h5py: install the extra `hdf5`")
    return [file for file in shards if "training" in Path(file.name).name] or shards


def read(path: Path, seq_len: int, predictions: int) -> Iterator[Columns]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            if missing := [name for name in _ARRAYS if name not in file]:
                raise InputError(f"{path} lacks {', '.join(missing)}, which NVIDIA's BERT shards have")
            if (length := file["input_ids"].shape[1]) != seq_len:
                raise InputError(f"{path} has rows of {length} tokens; set `seq_len: {length}`")
            for start in range(0, len(file["input_ids"]), _BLOCK_ROWS):
                yield _rows(path, predictions, *(file[name][start : start + _BLOCK_ROWS] for name in _ARRAYS))
    except OSError as error:
        raise InputError(f"{path} is not a readable HDF5 file: {error}") from None


def _rows(path: Path, predictions: int, *arrays: Any) -> Columns:
    tokens, real, segments, masked_at, labels, is_random = arrays
    used = np.cumprod(masked_at > 0, axis=1)
    if (most := used.sum(1).max()) > predictions:
        raise InputError(f"{path} masks up to {most} tokens per row; set `predictions: {masked_at.shape[1]}`")
    spare = ((0, 0), (0, max(0, predictions - masked_at.shape[1])))
    return {
        "tokens": tokens.astype(np.int32),
        "length": real.sum(1, dtype=np.int32),
        "first_length": ((real > 0) & (segments == 0)).sum(1, dtype=np.int32),
        "masked_at": np.pad(masked_at * used, spare)[:, :predictions].astype(np.int32),
        "labels": np.pad(labels * used, spare)[:, :predictions].astype(np.int32),
        "is_random": is_random.reshape(-1).astype(np.int8),
    }
