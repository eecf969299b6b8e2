"""Reads a program's output in bounded memory, however much it printed."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

from stepbench.readers.files import open_unpacked

_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_LINE_CHARS = 2**20
_TAIL_BYTES = 2**16


def lines(path: Path) -> Iterator[str]:
    """Yields lines without line ends or terminal colours. A progress bar's carriage return ends one too."""
    return (line.rstrip("\n") for line in ended_lines(path))


def ended_lines(path: Path) -> Iterator[str]:
    """Yields lines with their ends, so that a cut last line shows. Non-breaking spaces become plain ones."""
    with io.TextIOWrapper(open_unpacked(path), "utf-8-sig", errors="replace") as file:
        while line := file.readline(_LINE_CHARS):
            yield without_colours(line)


def without_colours(line: str) -> str:
    return (_COLOURS.sub("", line) if "\x1b" in line else line).replace("\xa0", " ")


def last_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        text = _COLOURS.sub("", file.read().decode(errors="replace"))
    return [line[:500] for line in text.splitlines() if line.strip()]
