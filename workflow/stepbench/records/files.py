"""Saves records to the disk, and loads them."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from stepbench.errors import InputError
from stepbench.records.migrations import migrated

FORMAT_VERSION = 4

Values = dict[str, Any]
"""Holds settings by name, as JSON values."""
Record = TypeVar("Record", bound=Struct)


class Stored(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION


class Damaged(InputError):
    """A stored file is cut short or is not what its name says."""


def load(path: Path, record: type[Record]) -> Record:
    raw = path.read_bytes()
    try:
        version = msgspec.json.decode(raw, type=Stored).format_version
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, from a later stepbench; upgrade to read it")
        if version < FORMAT_VERSION and issubclass(record, Stored):
            return msgspec.convert(
                migrated(record.__name__, msgspec.json.decode(raw), version), record, str_keys=True
            )
        return msgspec.json.decode(raw, type=record)
    except (msgspec.DecodeError, UnicodeDecodeError, LookupError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {error}") from None


def save(path: Path, record: Struct) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(record), indent=1))


def write_whole(path: Path, content: bytes) -> None:
    """Writes atomically: readers see the old file or the new one, never a part, even after a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
