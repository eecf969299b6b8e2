"""Another program's training log -> one `TrainingLog`. The format is told from the content.

A format is a module of this folder with a `TELLING` pattern for lines that only it prints, and a `read` that
takes all lines. Its name is the module's, or its `NAME`. Of two formats in one log, the first that gives a
rate counts; one with `INSIDE_OTHERS` comes last, and that text says why its figure may differ.
"""

import importlib
import itertools
import pkgutil
from pathlib import Path
from types import ModuleType

from stepbench.errors import InputError
from stepbench.readers.files import UnknownFormat, naming, refuse_if_huge, refuse_if_no_file, refuse_if_utf16
from stepbench.readers.log_lines import lines
from stepbench.readers.logs.step_log import set_beside
from stepbench.records import MAX_UNPACKED_MB, TrainingLog

_MODULES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
FORMATS: dict[str, ModuleType] = {
    getattr(module, "NAME", module.__name__.rpartition(".")[2]): module
    for module in _MODULES
    if hasattr(module, "TELLING")
}
ANY_FORMAT = "auto"
_BLOCK_LINES = 1000
_FURTHER_CHARS = 2**22
"""After the first line that identifies a format, this much more is searched for another format."""


def read_log(path: Path, format: str | None = None, limit_mb: int = MAX_UNPACKED_MB) -> TrainingLog:
    format = None if format == ANY_FORMAT else format
    with naming(path):
        refuse_if_no_file(path, "the log")
        refuse_if_utf16(path)
        refuse_if_huge(path, limit_mb)
        if not (names := _formats_in(path, [format] if format else list(FORMATS))):
            raise UnknownFormat(
                f"has no line of the format {format}"
                if format
                else f"is in no known format; stepbench reads UTF-8 logs of: {', '.join(FORMATS)}"
            )
        logs = {name: _read(path, name) for name in sorted(names, key=_precedence)}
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
        starts = {name: each.start() for name in candidates if (each := FORMATS[name].TELLING.search(text))}
        found += sorted(starts, key=starts.__getitem__)
        candidates = [name for name in candidates if name not in starts]
        further += len(text) if found else 0
    return found


def _read(path: Path, name: str) -> TrainingLog:
    try:
        return FORMATS[name].read(lines(path))
    except (ValueError, KeyError, TypeError, AttributeError, ArithmeticError) as error:
        raise InputError(f"has a line that is not as {name} writes it: {error}") from None
