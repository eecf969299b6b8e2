"""Finds CSV tables among a program's other output, and accounts for every row."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.files import Truncated
from stepbench.readers.log_lines import ended_lines
from stepbench.readers.profiles import numbers

_UNIT = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_TOOLS_OWN = re.compile(r"\s*(==+(\d+|[A-Z]+)?==|Processing \[|\*\* |NOTICE|SKIPPED|Generating |\[\d+/\d+\])")
_NUMERIC = re.compile(r"[\d.,]+")
_TOTAL = re.compile(r"(Grand )?(Total|TOTAL|Sum|SUM):?")
_FIRST_LINES = 5


def header(usual: str, *kinds: tuple[str, ...]) -> re.Pattern[str]:
    """Matches a header as its tool writes it, or with one kind's columns in any order, in any case."""
    in_any_order = (
        "^" + "".join(rf"(?=(?:.*[,;\t|])? *\"?(?:{column})\"? *(?:[,;\t|]|$))" for column in columns)
        for columns in kinds
    )
    return re.compile("|".join([usual, *in_any_order]), re.IGNORECASE)


@dataclass(eq=False)
class Table:
    """Describes one table. Columns go by their names in lower case, without a unit; `Time (%)` is `%`."""

    columns: list[str]
    units: dict[str, str]
    decimal_comma: bool = False
    shares: list[float] = field(default_factory=list)
    """The rows' percentages of the whole."""
    rows: int = 0

    @classmethod
    def of(cls, header: list[str], decimal_comma: bool = False) -> "Table":
        table = cls([], {}, decimal_comma)
        for cell in header:
            name, unit, *_ = [*_UNIT.split(cell.strip().lower()), ""]
            table.columns.append(name := "%" if unit == "%" and name == "time" else " ".join(name.split()))
            table.units[name] = unit
        while table.columns and not table.columns[-1]:
            table.columns.pop()
        return table

    def has(self, *names: str) -> bool:
        return all(name in self.units for name in names)

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.units), None)

    def check_whole(self, is_ended: bool, notes: list[str]) -> None:
        """Reports missing rows, which show where a summary's percentages fall short of 100."""
        if self.shares and 0 < (total := sum(self.shares)) < 99 - 0.05 * len(self.shares):
            sign = f"its rows hold only {total:.0f}% of the time"
            if not is_ended:
                raise Truncated(sign)
            notes.append(f"{sign}; the rest were cut off")


@dataclass
class Row:
    table: Table
    cells: dict[str, str]
    line: int
    is_ended: bool
    """False on a last line without a line end."""

    def __post_init__(self) -> None:
        self.table.rows += 1

    def __getitem__(self, column: str) -> str:
        if column not in self.cells:
            raise ValueError(f"it has no '{column}' cell")
        return self.cells[column].strip()

    def name(self, column: str) -> str:
        if not self[column]:
            raise ValueError("it names no kernel")
        return self[column]

    def time_ns(self, column: str, unit: str = "") -> int:
        return numbers.time_ns(self[column], unit or self.table.units[column], self.table.decimal_comma)

    def count_share(self, column: str) -> None:
        self.table.shares.append(numbers.number(self[column], decimal_comma=True))


@contextmanager
def reading(line: int, is_ended: bool) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        if not is_ended:
            raise Truncated(f"line {line} breaks off") from None
        raise InputError(f"has a row that cannot be read, in line {line}: {error}") from None


def account_for(tables: list[Table], unread: list[int], is_ended: bool, notes: list[str]) -> None:
    """Tells of the lines that were passed over, and of every sign that rows are missing."""
    if unread:
        shown = ", ".join(map(str, unread[:_FIRST_LINES])) + (", ..." if len(unread) > _FIRST_LINES else "")
        notes.append(f"lines among its rows were not read, as they are no kernel's row: {shown}")
    for table in tables:
        table.check_whole(is_ended, notes)
    if tables and not is_ended:
        if not tables[-1].rows:
            raise Truncated("its last table breaks off before the first row")
        notes.append("it may be truncated: its last line has no line end")


def read_csv(
    path: Path,
    signature: re.Pattern[str],
    take: Callable[[Row], None],
    notes: list[str],
    *,
    ends: re.Pattern[str] | None = None,
    loose_name: tuple[str, ...] = (),
    ragged: bool = False,
) -> list[Table]:
    """Hands over the rows of every table whose header `signature` matches, up to a line that `ends` matches.

    `loose_name` are columns that may hold unescaped quotes. `ragged` rows may lack their last cells, and
    a quoted cell in them may span lines.
    """
    tables: list[Table] = []
    table, delimiter, after_row, is_ended = None, ",", False, True
    unread: list[int] = []
    source = enumerate(ended_lines(path), 1)
    for line, text in source:
        is_ended = text.endswith("\n")
        if signature.search(text) and (found := max(",;\t|", key=text.count)) in text:
            delimiter, after_row = found, False
            tables.append(table := Table.of(_cells(text, delimiter), delimiter == ";"))
            continue
        if ends and ends.search(text):
            table = None
        if table is not None and not is_ended and text.count('"') % 2:
            raise Truncated(f"line {line} breaks off")
        if table is None or _TOOLS_OWN.match(text) or not text.strip(',;\t|+-" \n'):
            after_row = False
            continue
        while ragged and text.startswith('"') and text.count('"') % 2 and (more := next(source, None)):
            text += more[1]
        if ragged and text.count('"') % 2:
            raise Truncated(f"line {line} breaks off")
        cells = _cells(text, delimiter)
        is_numeric = any(_NUMERIC.fullmatch(cell.strip()) for cell in cells)
        if not is_numeric and any(cell.strip() in numbers.NS_PER for cell in cells):
            table.units.update(zip(table.columns, map(str.strip, cells), strict=False))
        elif not is_numeric and not after_row and table.rows and sum(map(bool, cells)) > 3:
            table = None  # the header of another kind of table
        elif _TOTAL.fullmatch(next(filter(None, cells), "")):
            unread.append(line)
        elif 2 * sum(map(bool, cells)) < min(len(table.columns), 8):
            if not is_ended and (is_numeric or text.startswith('"')):
                raise Truncated(f"line {line} breaks off")
            if any(map(str.isdecimal, text)):
                unread.append(line)
            after_row = False
        else:
            with reading(line, is_ended):
                cells = _fitted(cells, table, delimiter, loose_name, ragged)
                take(Row(table, dict(zip(table.columns, cells, strict=False)), line, is_ended))
            after_row = True
    account_for(tables, unread, is_ended, notes)
    return tables


def _cells(text: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([text.rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"is not readable as CSV: {error}") from None


def _fitted(
    cells: list[str], table: Table, delimiter: str, loose: tuple[str, ...], ragged: bool
) -> list[str]:
    width = len(table.columns)
    while len(cells) > width and not cells[-1].strip():
        cells.pop()
    if (surplus := len(cells) - width) > 0 and (name := table.first_of(*loose)):
        start = table.columns.index(name)
        pieces = cells[start : start + surplus + 1]
        if not _NUMERIC.fullmatch(pieces[-1]):
            return [*cells[:start], f"{delimiter} ".join(pieces), *cells[start + surplus + 1 :]]
    if surplus > 0 or (surplus < 0 and not ragged):
        raise ValueError(f"it has {len(cells)} cells, and the header has {width}")
    return cells
