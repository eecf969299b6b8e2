"""Tells a log's format from its content, and hands it to the reader of that format."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from stepbench.readers.files import UnknownFormat, refuse_if_huge, refuse_if_no_file, refuse_if_utf16
from stepbench.readers.log_lines import ended_lines, lines
from stepbench.readers.logs import known
from stepbench.readers.logs.general import console, reading, tables, tensorboard
from stepbench.records import LogFields, TrainingLog

_HEAD_LINES = 5
"""A table's header may follow a few lines of titles."""
_UNKNOWN = (
    "is in no known format: stepbench found no rising step counter beside a loss, and no progress bar of "
    "training; `--step` and `--time` name the fields"
)


def read(paths: list[Path], format: str | None, limit_mb: int, named: LogFields) -> TrainingLog:
    """Only event files come several at a time."""
    for each in paths:
        refuse_if_no_file(each, "the log")
        refuse_if_utf16(each)
        refuse_if_huge(each, limit_mb)
    path = paths[-1]
    if format:
        if log := known.read(path, [format]):
            return log
        raise UnknownFormat(f"has no line of the format {format}")
    if tensorboard.is_an_event_file(path):
        if log := reading.read(lambda: tensorboard.entries(paths), "tensorboard", named):
            return log
        raise UnknownFormat("is an event file in which no scalar of training has two steps")
    log = _as_a_table(path, named)
    log = log or (known.read(path, list(known.FORMATS)) if named == LogFields() else None)
    log = log or reading.read(lambda: console.entries(_whole_lines(path)), "console", named)
    if not log:
        raise UnknownFormat(_UNKNOWN)
    return log


def _as_a_table(path: Path, named: LogFields) -> TrainingLog | None:
    """Goes by the first lines. It gives None for any other file, and for a table without steps."""
    head = list(itertools.islice(filter(str.strip, lines(path)), _HEAD_LINES))
    if len(head) > 1 and all(line.lstrip().startswith('{"') for line in head[1:3]):
        return reading.read(lambda: tables.of_json_lines(lines(path)), "jsonl", named)
    if head and tables.MLFLOW_LINE.fullmatch(head[0]):
        return reading.read(lambda: tables.of_mlflow(_whole_lines(path), path.name), "mlflow", named)
    delimiters = [tables.delimiter_of(line, named.step) for line in head]
    if not (delimiter := next(filter(None, delimiters), None)):
        return None
    titles = delimiters.index(delimiter)
    return reading.read(lambda: tables.of_csv(ended_lines(path), delimiter, titles), "csv", named)


def _whole_lines(path: Path) -> Iterator[str]:
    """Leaves out a last line that has no end, since it may be cut inside a number."""
    return (line.rstrip("\n") for line in ended_lines(path) if line.endswith(("\n", "]")))
