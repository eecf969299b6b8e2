"""What `nsys stats` prints: CSV, or columns of text."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from stepbench.readers.files import NoTimes
from stepbench.readers.log_lines import ended_lines
from stepbench.readers.profiles import numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.gaps import is_launch
from stepbench.readers.profiles.tables import Row, Table, account_for, header, read_csv, reading

_HEADER = header(
    r"Time ?\(%\)\W+Total Time|Start \(\w+\)\W+Duration \(\w+\)\W+CorrId"
    r"|Total \([kMG]i?B\)\W+(Count|Operations)",
    (r"Time ?\(%\)", r"Total Time( \(\w+\))?"),
    (r"Start \(\w+\)", r"Duration \(\w+\)", "CorrId"),
    (r"Total \([kMG]i?B\)", "Count|Operations"),
)
SIGNATURE = re.compile(f"{_HEADER.pattern}|does not contain CUDA kernel data", re.IGNORECASE)

_COPY = re.compile(r"\[CUDA (mem|Unified Memory mem)")
_COLUMN = re.compile(r"Time ?\(%\)|(?:Total Time|Num Calls|\S+)(?: \(\S+\))?", re.IGNORECASE)
_NEXT_REPORT = re.compile(r"\s*(Processing \[|\*\* |\[\d+/\d+\])")
_ROW_START = re.compile(r"\s*\d[\d.,]*\s+\S")


class _Entry(NamedTuple):
    name: str
    total_ns: int
    calls: int = 1
    place: tuple[int, str] | None = None
    """The start and the device, which only a trace gives."""


def read(path: Path, builder: ProfileBuilder) -> str:
    kernels, copies = (defaultdict[Table, list[_Entry]](list) for _ in range(2))

    def take(row: Row) -> None:
        if row.table.has("num calls") and is_launch(name := row.cells.get("name", "").strip()):
            builder.launch_calls[name] = max(builder.launch_calls[name], numbers.count(row["num calls"]))
        elif entry := _entry(row):
            (copies if _COPY.match(entry.name) else kernels)[row.table].append(entry)

    tables = read_csv(path, _HEADER, take, builder.notes, ends=_NEXT_REPORT)
    layout = "csv" if tables else "text"
    tables = tables or _read_text(path, take, builder.notes)
    if tables and not any(table.first_of("total time", "duration") for table in tables):
        raise NoTimes("it holds the sizes of copies; export the report cuda_gpu_kern_sum")
    if tables and not kernels and not copies:
        builder.notes.append("none of its tables lists kernels; export the report cuda_gpu_kern_sum")
    counted = _without_repeats(kernels)
    if len(counted) > 1:
        builder.notes.append(f"its totals add up {len(counted)} kernel tables")
    if any(entry.name.endswith(("\u2026", "...")) for entry in chain(*counted)):
        builder.notes.append("long names are cut short, so some kernels share a row; CSV keeps them whole")
    for is_copy, entries in ((False, counted), (True, _without_repeats(copies))):
        for name, total_ns, calls, place in chain(*entries):
            if place:
                builder.launch(name, place[0], place[0] + total_ns, place[1], is_copy)
            else:
                builder.add(name, total_ns, calls, is_copy)
    return f"nsys {layout}"


def _entry(row: Row) -> _Entry | None:
    if row.table.has("corrid", "device"):
        return _Entry(row.name("name"), row.time_ns("duration"), 1, (row.time_ns("start"), row["device"]))
    if not (calls := _count_column(row.table)):
        return None
    name = row.name(row.table.first_of("name") or "operation")
    row.count_share("%")
    is_kernel = calls == "instances" and row.cells.get("category", "").strip() != "CUDA_API"
    if is_kernel or _COPY.match(name):
        return _Entry(name, row.time_ns("total time"), numbers.count(row[calls]))
    return None


def _without_repeats(found: dict[Table, list[_Entry]]) -> list[list[_Entry]]:
    """Keeps one kind of table, a trace if there is one, since several reports list the same work.

    Tables of that kind with the same sums are one report under other names, as with `:base`.
    """
    best = min(found, key=lambda table: not table.has("corrid"), default=None)
    by_sums: dict[tuple[int, int], list[_Entry]] = {}
    for table, entries in found.items():
        if best and table.columns == best.columns:
            sums = sum(entry.calls for entry in entries), sum(entry.total_ns for entry in entries)
            by_sums.setdefault(sums, entries)
    return list(by_sums.values())


def _count_column(table: Table) -> str | None:
    """Names the count column of a table of kernels or copies. API, NVTX and MPI tables look alike."""
    if table.has("%", "total time") and table.first_of("name", "operation") and not table.has("source"):
        return table.first_of("instances", "operations", "count")
    return None


def _read_text(path: Path, take: Callable[[Row], None], notes: list[str]) -> list[Table]:
    tables: list[Table] = []
    table, title_unit, is_ended, after_gap = None, "", True, False
    spans: list[int] = []
    unread: list[int] = []
    for line, text in enumerate(ended_lines(path), 1):
        is_ended = text.endswith("\n")
        if title := re.search(r"Statistics \((\w+seconds)\)", text):
            title_unit = title[1]
        if _HEADER.search(text):
            titles, after_gap = text, False
            tables.append(table := Table.of(_COLUMN.findall(text)))
            table.units["total time"] = table.units.get("total time") or title_unit
            if not table.has("%"):
                del table.units["total time"]
        elif table is None or not text.strip():
            after_gap = True
        elif not text.strip("- \n"):
            spans = [dashes.start() for dashes in re.finditer("-+", text)]
            if table.has("corrid"):
                tables[-1] = table = Table.of(_cut(titles, spans))
        elif _ROW_START.match(text) or (not is_ended and text.lstrip()[0].isdecimal() and not after_gap):
            with reading(line, is_ended):
                # Only a trace has empty cells, and cells with blanks in them.
                cells = _cut(text, spans) if table.has("corrid") else _words(text, table)
                take(Row(table, dict(zip(table.columns, cells, strict=False)), line, is_ended))
            after_gap = False
        elif after_gap:
            table = None
        else:
            unread.append(line)
    account_for(tables, unread, is_ended, notes)
    return tables


def _cut(text: str, starts: list[int]) -> list[str]:
    return [text[start:end].strip() for start, end in zip(starts, [*starts[1:], None], strict=False)]


def _words(text: str, table: Table) -> list[str]:
    if not _count_column(table) and not (table.has("num calls") and is_launch(text.split()[-1])):
        return []
    text = re.sub(r"(?<=\d) ([nmu\u03bc]?s)\b", r"\1", text)
    grid = 4 * table.has("gridxyz")
    words = text.split(None, len(table.columns) - 1 + grid)
    if len(words) < len(table.columns) + grid:
        raise ValueError("it lacks cells")
    return [*words[: len(table.columns) - 1], words[-1]]
