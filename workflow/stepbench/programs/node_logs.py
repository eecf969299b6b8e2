"""Reads a command's output, of which each node has its own log. Any rank may be the one that prints."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers import log_lines, units
from stepbench.readers.files import UnknownFormat
from stepbench.readers.logs import read_log
from stepbench.records import TrainingLog


def in_turn(by_node: Iterable[Iterable[str]]) -> Iterator[str]:
    """Takes a line from each node in turn."""
    return (line for line in chain.from_iterable(zip_longest(*by_node)) if line is not None)


def with_the_metric(logs: list[Path], metric: str) -> Iterator[str]:
    """Gives the lines that may hold a reading. Those of the warm-up come first, whichever node has them."""
    pattern = re.compile(metric)

    def readings(log: Path) -> Iterator[str]:
        return (line for line in log_lines.lines(log) if pattern.search(line) or units.is_bar(line))

    return in_turn(map(readings, logs))


def training_log(logs: list[Path], log_format: str) -> TrainingLog:
    """Reads the first log that has steps. Megatron prints them on its last rank."""
    errors = []
    for log in logs:
        try:
            return read_log(log, log_format)
        except UnknownFormat as error:
            errors.append(InputError(f"{error}. `metric` reads any other output"))
        except InputError as error:
            errors.append(error)
    raise errors[0]
