"""Decodes a large JSON file into just the fields that are wanted."""

import codecs
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from stepbench.errors import InputError
from stepbench.readers.files import Truncated, is_gzip, open_unpacked

PIECE_BYTES = 2**18
"""A piece of this size, and the objects made from it, stay in the processor's cache."""
LEAST_SHARE_BYTES = 2**24
"""A smaller share is not worth a process of its own."""

_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_COMMA = re.compile(rb"\}(\s*,\s*)\{")
_LAST_COMMA = re.compile(b".*" + _COMMA.pattern, re.DOTALL)
_BAD_CUT = re.compile("truncated|trailing characters")
_BYTE = re.compile(r"(?<=\(byte )\d+")


class Share(NamedTuple):
    """Is a range of a file's bytes, with the text around it that makes it a document."""

    before: bytes
    start: int
    end: int
    after: bytes


WHOLE = Share(b"", 0, sys.maxsize, b"")


def decode(path: Path, kind: Any) -> Any:
    with open_unpacked(path) as file:
        text = bytearray(file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8))
        while chunk := file.read(PIECE_BYTES):
            text += chunk
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except _FAULTS as error:
        raise _explained(path, str(error), len(text)) from None


def divide(path: Path, key: str, most: int) -> list[Share]:
    """Divides a file's long list, so that several processes can decode it. A gzip stream cannot be divided.

    The cuts are guesses. If every share is valid JSON, then all of them lay between the list's items.
    """
    size = path.stat().st_size
    if (count := min(most, size // LEAST_SHARE_BYTES)) < 2 or is_gzip(path):
        return [WHOLE]
    with path.open("rb") as file:
        text = file.read(4 * PIECE_BYTES)
        unmarked = text.removeprefix(codecs.BOM_UTF8)
        if not (head := unmarked[: _start_of_list(unmarked, key)]):
            return [WHOLE]
        shares, start = [], len(text) - len(unmarked) + len(head)
        for number in range(1, count):
            place = file.seek(max(start, number * size // count))
            if comma := _COMMA.search(file.read(PIECE_BYTES)):
                shares.append(Share(b"[", start, place + comma.start(1), b"]"))
                start = place + comma.end(1)
    return [*shares, Share(head, start, size, b"")]


def decode_in_pieces(path: Path, kind: Any, key: str, share: Share = WHOLE) -> Iterator[Any]:
    """Decodes a file that is a long list of objects, or an object with such a list under `key`.

    It yields the list in parts, and at last the whole document with what is left of the list. So `kind` must
    admit both a list and the document.

    A part ends at a `}, {`. Where that lies in a string, in a nested list or after the long list, the part is
    not valid JSON, and is tried again with more text. So the decoder proves each cut, whatever the layout.
    """
    decoder = msgspec.json.Decoder(kind, strict=False)
    bytes_done = items_done = 0
    with open_unpacked(path) as file:
        has_mark = file.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8
        file.seek(share.start or (len(codecs.BOM_UTF8) if has_mark else 0))
        head, rest = b"", share.before
        # Reads grow while no cut succeeds, which keeps the work in proportion to the file's size.
        while chunk := file.read(min(max(PIECE_BYTES, len(rest) // 4), share.end - file.tell())):
            rest += chunk
            if not head:
                start = _start_of_list(rest, key)
                head, rest = rest[:start], rest[start:]
            if not head or not (comma := _LAST_COMMA.match(rest)):
                continue
            try:
                items = decoder.decode(b"".join([b"[", memoryview(rest)[: comma.start(1)], b"]"]))
            except _FAULTS as error:
                if _BAD_CUT.search(str(error)):
                    continue
                break  # the fault is met again below
            yield items
            rest = rest[comma.end(1) :]
            bytes_done += comma.end(1)
            items_done += len(items)
    try:
        document = decoder.decode(head + rest + share.after)
    except _FAULTS as error:
        message = _shifted(_BYTE, str(error), bytes_done)
        message = _shifted(re.compile(rf"(?:(?<=\$\[)|(?<=\$\.{key}\[))\d+"), message, items_done)
        raise _explained(path, message, len(head) + bytes_done + len(rest)) from None
    yield document


def _start_of_list(text: bytes, key: str) -> int:
    """Gives the place after the long list's `[`, or 0 if the text does not reach it."""
    if bare := re.match(rb"\s*\[", text):
        return bare.end()
    for found in re.finditer(rb'"%b"\s*:\s*\[' % key.encode(), text):
        with suppress(*_FAULTS):  # a nested key of the same name would need more brackets
            msgspec.json.decode(text[: found.end()] + b"]}", type=msgspec.Raw)
            return found.end()
    return 0


def _shifted(number: re.Pattern[str], message: str, by: int) -> str:
    """Turns a place in the last piece into one in the file."""
    return number.sub(lambda found: str(int(found[0]) + by), message)


def _explained(path: Path, message: str, length: int) -> InputError:
    place = int(found[0]) if (found := _BYTE.search(message)) else None
    if "truncated" in message or (place is not None and place >= length):
        return Truncated("its JSON breaks off")
    line = _line_at(path, place or 0)
    cure = "" if place is None else f"; mend line {line}, where a name may hold an unescaped quote"
    return InputError(f"is not a valid trace: {message}{cure}")


def _line_at(path: Path, place: int) -> int:
    """Finds a byte's line. It reads to the end, so that a damaged gzip stream is named as the cause."""
    line = 1
    with open_unpacked(path) as file:
        while chunk := file.read(PIECE_BYTES):
            line += chunk.count(b"\n", 0, max(0, place))
            place -= len(chunk)
    return line
