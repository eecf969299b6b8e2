"""Opens a file that may be gzipped, and names what can be wrong with one."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stepbench.errors import InputError

_CHUNK_BYTES = 2**22


class UnknownFormat(InputError):
    pass


class NoSuchField(InputError):
    """A log lacks a field that the user has named."""


class NoTimes(InputError):
    def __init__(self, cure: str) -> None:
        super().__init__(f"has no kernel times: {cure}")


class Truncated(InputError):
    def __init__(self, sign: str) -> None:
        super().__init__(f"is truncated: {sign}; copy or export it again")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before whatever goes wrong in reading it."""
    try:
        try:
            yield
        except EOFError:
            raise Truncated("its gzip stream ends early") from None
        except (zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"is a damaged gzip file: {error}") from None
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None
    except InputError as error:
        error.args = (f"{path} {error}",)
        raise


def is_gzip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def open_unpacked(path: Path) -> gzip.GzipFile | io.BufferedReader:
    return gzip.GzipFile(path) if is_gzip(path) else path.open("rb")


def refuse_if_no_file(path: Path, wanted: str) -> None:
    """Refuses a folder, device or pipe. Readers open a file several times, so a pipe would lose its start."""
    if path.is_dir():
        raise InputError(f"is a folder; name {wanted} in it")
    if path.exists() and not path.is_file():
        raise InputError("is a pipe or a device; save its content in a file first")


def refuse_if_utf16(path: Path) -> None:
    with open_unpacked(path) as file:
        if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
            raise InputError("is in UTF-16, as PowerShell's `>` saves a file; save it again as UTF-8")


def refuse_if_huge(path: Path, limit_mb: int) -> None:
    limit, size = limit_mb * 2**20, path.stat().st_size
    if size <= limit and is_gzip(path):
        size = _unpacked_size(path, limit)
    if size > limit:
        raise InputError(
            f"unpacks to over {limit_mb:,} MiB; profile fewer steps, or raise the limit "
            "(--max-unpacked-mb, or `max_unpacked_mb` in a config)"
        )


def _unpacked_size(path: Path, limit: int) -> int:
    """Measures a gzip file against the limit: gives any number above it if too large, else one within it."""
    with path.open("rb") as file:
        packed = file.seek(0, os.SEEK_END)
        file.seek(max(0, packed - 4))
        stated = int.from_bytes(file.read(), "little")
    # Deflate shrinks by 1,032 times at most.
    if 1032 * packed <= limit:
        return 0
    # The trailer holds the size modulo 4 GiB, or noise if the file was cut. The start's ratio tells which.
    size = 0
    with path.open("rb") as file, gzip.GzipFile(fileobj=file) as stream:
        while size <= limit and (chunk := stream.read(_CHUNK_BYTES)):
            size += len(chunk)
            expected = size * packed / file.tell()
            if size >= 8 * _CHUNK_BYTES and expected > limit and (stated > limit or expected > 2**32):
                return limit + 1
    return size
