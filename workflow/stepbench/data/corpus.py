"""Reads text files as documents."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from stepbench.errors import InputError

DOCUMENT_CHARS = 2**16
"""Longer documents are cut, so that a file without blank lines or line ends needs no more memory."""

_JSON_LINES = (".jsonl", ".ndjson", ".json")


def documents(path: Path, progress: Callable[[int], None] = lambda bytes_read: None) -> Iterator[str]:
    """Yields the documents of plain text (split at blank lines) or of JSON Lines (the `text` field)."""
    try:
        with path.open("rb") as raw, io.TextIOWrapper(raw, "utf-8-sig") as file:
            # WikiExtractor and others write JSON Lines without an extension.
            is_json = path.suffix.lower() in _JSON_LINES or bool(re.match(r'\s*\{\s*"', file.read(4096)))
            file.seek(0)
            for document in _json_lines(file, path) if is_json else _plain(file):
                if "\0" in document and not is_json:
                    raise UnicodeError
                progress(raw.tell())
                yield document
    except UnicodeError:
        raise InputError(
            f"{path} is not UTF-8 text; unpack it, save it as UTF-8, or move it out of the dataset"
        ) from None


def _plain(file: TextIO) -> Iterator[str]:
    lines, chars = list[str](), 0
    while line := file.readline(DOCUMENT_CHARS):
        if not line.isspace():
            lines.append(line)
            chars += len(line)
        if lines and (line.isspace() or chars >= DOCUMENT_CHARS):
            yield "".join(lines)
            lines, chars = [], 0
    if lines:
        yield "".join(lines)


def _json_lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(file, 1):
        if line.isspace():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {number}: not a JSON object on one line ({error.msg})") from None
        text = record.get("text") if isinstance(record, dict) else None
        if not isinstance(text, str):
            raise InputError(f'{path}, line {number}: needs a "text" field that is a string')
        # Scraped text holds halves of surrogate pairs, which the tokenizer refuses.
        text = text.encode(errors="replace").decode()
        for start in range(0, len(text), DOCUMENT_CHARS):
            yield text[start : start + DOCUMENT_CHARS]
