"""Defines a page's table, which shows some columns of its records and offers them whole as a download."""

import base64
import gzip
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from stepbench.analysis.tables.columns import Column, layouts
from stepbench.analysis.tables.records import Record
from stepbench.report import numbers
from stepbench.report.spreadsheet import as_csv

_PLAIN_BYTES = 2**13
_LONGEST_NAME = 200
_WORDS: dict[str, Callable[[Any], str]] = {
    "text": str,
    "word": str,
    "name": lambda name: name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}…",
}
_FIGURES: dict[str, Callable[[Any], str]] = {
    "count": "{:,}".format,
    "calls": "{:g}".format,
    "per run": "{:.3g}".format,
    "share": numbers.percent,
    "ratio": lambda value: f"{numbers.ratio(value)}x",
    "relative error": "{:.2g}".format,
    "ms": numbers.milliseconds,
    "± ms": numbers.signed,
}
"""Formats figures by their unit. One of any other unit is a plain number."""


class Cell(NamedTuple):
    """Wraps a value of a record that the page shows with its own text, notes, a tag or a link."""

    value: Any
    text: str = ""
    notes: Sequence[str] = ()
    tag: str = ""
    link: str = ""


class Download(NamedTuple):
    name: str
    address: str

    @classmethod
    def of(cls, name: str, csv: bytes) -> "Download":
        """Embeds a CSV, with the BOM that Excel needs. The page's script unpacks a large, gzipped one."""
        marked, kind = b"\xef\xbb\xbf" + csv, "text/csv"
        if is_large := len(marked) > _PLAIN_BYTES:
            marked, kind = gzip.compress(marked, 5, mtime=0), "application/gzip"
        return cls(
            f"{name}.csv{'.gz' if is_large else ''}",
            f"data:{kind};base64,{base64.b64encode(marked).decode()}",
        )


class FileNames:
    """Gives each download of one page a name of its own, even on a disk that ignores letter case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def of(self, file: Download) -> str:
        stem, _, packing = file.name.rpartition(".csv")
        name, count = stem, 1
        while name.lower() in self._taken:
            count += 1
            name = f"{stem}-{count}"
        self._taken.add(name.lower())
        return f"{name}.csv{packing}"


@dataclass
class Table:
    name: str
    layout: str
    records: list[Record]
    shown: Sequence[str] = ()
    """The columns to show, by default all. One that is empty throughout is left out."""
    first: int | None = None
    """The number of rows that are shown until the reader asks for the rest."""
    most: int | None = None
    """The most rows that the page holds outside the download."""
    meanings: dict[str, str] = field(default_factory=dict)
    """The meanings of columns that their layout knows only by a pattern, such as settings."""

    @cached_property
    def header(self) -> list[str]:
        return list(dict.fromkeys(name for record in self.records for name in record))

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {
            name: self._column(name)
            for name in self.shown or self.header
            if any(_is_filled(record.get(name)) for record in self.records)
        }

    def _column(self, name: str) -> Column:
        column = layouts()[self.layout].column(name)
        return replace(column, meaning=self.meanings.get(name, column.meaning))

    @property
    def download(self) -> Download:
        rows = ([_value(record.get(name)) for name in self.header] for record in self.records)
        return Download.of(self.name, as_csv([self.header, *rows]))

    def rows(self) -> Iterator[list[tuple[Column, Cell]]]:
        for record in self.records[: self.most]:
            yield [(column, _cell(record.get(name), column)) for name, column in self.columns.items()]


def is_figure(column: Column) -> bool:
    return column.unit not in _WORDS


def _value(given: Any) -> Any:
    return given.value if isinstance(given, Cell) else given


def _is_filled(given: Any) -> bool:
    return _value(given) not in (None, "") or (isinstance(given, Cell) and bool(given.text))


def _cell(given: Any, column: Column) -> Cell:
    cell = given if isinstance(given, Cell) else Cell(given)
    if cell.text or cell.value is None:
        return cell
    return cell._replace(
        text=(_WORDS.get(column.unit) or _FIGURES.get(column.unit, numbers.number))(cell.value)
    )
