"""Reads the console logs of trainers whose lines need knowledge of their source.

A format is a module of this folder with a `SIGNATURE` pattern for lines that only it prints, and a `read`
that takes all lines, or else an entry in `specs.py`. Its name is the module's, or its `NAME`. Of two formats
in one log, the first that gives a rate counts; one with `INSIDE_OTHERS` comes last, and that text says why
its figure may differ.
"""

import importlib
import itertools
import pkgutil
from pathlib import Path
from typing import Any

from stepbench.errors import InputError
from stepbench.readers.log_lines import lines
from stepbench.readers.logs.specs import SPECS
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import TrainingLog

_MODULES = [
    importlib.import_module(f"{__package__}.{each.name}")
    for each in pkgutil.iter_modules([str(Path(__file__).parent)])
]
FORMATS: dict[str, Any] = {
    getattr(each, "NAME", None) or each.__name__.rpartition(".")[2]: each
    for each in _MODULES
    if hasattr(each, "SIGNATURE")
}
FORMATS = dict(sorted((FORMATS | {each.NAME: each for each in SPECS}).items()))
_BLOCK_LINES = 1000
_FURTHER_CHARS = 2**22
"""After the first line that identifies a format, this much more is searched for another format."""


def read(path: Path, candidates: list[str]) -> TrainingLog | None:
    """Gives None if no line is of those formats."""
    if not (
        logs := {name: _read(path, name) for name in sorted(_formats_in(path, candidates), key=_precedence)}
    ):
        return None
    log = max(logs.values(), key=lambda each: (each.has_rate, bool(each.steps) and not each.has_rate))
    for name, other in logs.items():
        if other is not log and (why := getattr(FORMATS[name], "INSIDE_OTHERS", "")):
            set_beside(log, f"{name} figure", other.samples_per_s, "samples_per_s", why)
    if not log.has_rate:
        why = getattr(
            FORMATS[log.format], "WITHOUT_A_RATE", "it has no summary, and too few steps with times"
        )
        log.notes.append(f"it gives no rate of training: {why}")
    return log


def _precedence(name: str) -> bool:
    return hasattr(FORMATS[name], "INSIDE_OTHERS")


def _formats_in(path: Path, candidates: list[str]) -> list[str]:
    found, further, source = list[str](), 0, lines(path)
    while further < _FURTHER_CHARS and (block := list(itertools.islice(source, _BLOCK_LINES))):
        text = "\n".join(block)
        starts = {name: each.start() for name in candidates if (each := FORMATS[name].SIGNATURE.search(text))}
        found += sorted(starts, key=starts.__getitem__)
        candidates = [name for name in candidates if name not in starts]
        further += len(text) if found else 0
    return found


def _read(path: Path, name: str) -> TrainingLog:
    try:
        return FORMATS[name].read(lines(path))
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"has a line that is not as {name} writes it: {error}") from None
