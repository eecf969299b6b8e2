"""nvprof's summary and GPU trace, as text or CSV."""

import re
from collections.abc import Callable, Hashable
from itertools import islice
from pathlib import Path

from stepbench.readers.files import NoTimes, Truncated, UnknownFormat
from stepbench.readers.log_lines import ended_lines, lines
from stepbench.readers.profiles import numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.tables import Row, Table, account_for, header, read_csv, reading

_HEADER = header(
    r"Time\(%\)\W+Time\W+Calls\W|\bStart\W+Duration\W.*\bDevice\W+Context\W+Stream\W",
    (r"Time\(%\)", "Time", "Calls"),
    ("Start", "Duration", "Device", "Context", "Stream"),
)
SIGNATURE = re.compile(rf"{_HEADER.pattern}|^=+\d*=+ (Profiling|Metric|Event) result", re.IGNORECASE)

_SECTION = re.compile(r"^(?:=+\d*=+ )?([\w ]+ result|API calls):[\s,;]*$")
_KERNELS_SECTION = "Profiling result"
_BLOCK = re.compile(r"\s*([A-Za-z][\w ()]*):(?=\s+\d)")
_SUMMARY_COLUMNS = ["%", "time", "calls", "avg", "min", "max", "name"]
_TRACE_COLUMN = re.compile(r"(?:Grid|Block) Size|\S+", re.IGNORECASE)
_CELL = r"(?:\([\d ]+\)|\S+)\s+"


def read(path: Path, builder: ProfileBuilder) -> str:
    # NVTX ranges repeat the kernels, and the older summary lists API calls under the same header.
    sections = [(1, _KERNELS_SECTION)]
    sections += [(n, found[1]) for n, text in enumerate(lines(path), 1) if (found := _SECTION.match(text))]
    stream_ends: dict[Hashable, int] = {}

    def take(row: Row) -> None:
        if next(name for start, name in reversed(sections) if start <= row.line) == _KERNELS_SECTION:
            _add(row, builder, stream_ends)

    tables = read_csv(path, _HEADER, take, builder.notes, ends=_SECTION)
    layout = "csv" if tables else "text"
    tables = tables or _read_text(path, take, builder.notes)
    if not tables and any(name in ("Metric result", "Event result") for _, name in sections):
        raise NoTimes("it holds metrics only; run nvprof again without --metrics and --events")
    if not tables and not any("No kernels were profiled" in text for text in lines(path)):
        if sum(bool(text.strip()) for text in islice(lines(path), sections[-1][0], None)) < 2:
            raise Truncated("no table follows its `Profiling result:`")
        raise UnknownFormat("is in no known format: from nvprof, but neither a GPU summary nor a GPU trace")
    if layout == "text" and stream_ends:
        builder.notes.append(
            "its starts are rounded to six digits, so the timeline is rough; --csv keeps them"
        )
    if (processes := sum(name == _KERNELS_SECTION for _, name in sections[1:])) > 1:
        builder.notes.append(f"its totals add up {processes} processes")
    return f"nvprof {'trace' if any(table.has('start') for table in tables) else 'summary'} {layout}"


def _add(row: Row, builder: ProfileBuilder, stream_ends: dict[Hashable, int]) -> None:
    name = row.name("name")
    is_copy = bool(re.match(r"\[(CUDA mem|Unified Memory Memcpy)", name))
    if not row.table.has("start"):
        if row.cells.get("type", "").strip() in ("GPU activities", ""):
            builder.add(name, row.time_ns("time"), numbers.count(row["calls"]), is_copy)
            row.count_share("%")
    elif row["device"] not in ("", "-") and (is_copy or not name.startswith("[")):
        # The other rows are API calls, page faults and markers.
        device, context = row["device"], row["context"]
        # Text cuts a long name before the device's number. Unified memory's copies have no context.
        if not device.endswith(")") and context not in ("1", "-", ""):
            device += context
        # Rounded starts pile short kernels on each other, though a stream runs one at a time.
        stream = row.table, device, context, row["stream"]
        start = row.time_ns("start")
        if row["stream"].isdecimal():
            start = max(start, stream_ends.get(stream, 0))
        stream_ends[stream] = end = start + row.time_ns("duration")
        builder.launch(re.sub(r" \[\d+\]$", "", name), start, end, device, is_copy)


def _read_text(path: Path, take: Callable[[Row], None], notes: list[str]) -> list[Table]:
    tables: list[Table] = []
    table, titles, block, is_ended = None, "", "", True
    unread, pending = list[int](), list[int]()
    for line, text in enumerate(ended_lines(path), 1):
        is_ended = text.endswith("\n")
        if _HEADER.search(text):
            titles, block, pending = text, "", []
            tables.append(table := Table.of(_TRACE_COLUMN.findall(text)))
            continue
        if _SECTION.match(text):
            table = None
        if table is None or not text.strip():
            continue
        if labelled := _BLOCK.match(text):
            block, text = labelled[1], text[labelled.end() :]
        units = [word for word in text.split() if word in numbers.NS_PER]
        if units and not any(map(str.isdecimal, text)):  # under --normalized-time-unit
            table.units.update(time=units[0], start=units[0], duration=units[:2][-1])
        elif re.match(
            r"\s*\d[\d.,e+-]*(%|[mun]?s)?(\s+[\d-]|\s*$)"
            if table.has("start")
            else r"\s*\d[\d.,]*(%|\s+\d|$)",
            text,
        ):
            with reading(line, is_ended):
                cells = (
                    _trace_cells(text, titles, table) if table.has("start") else _summary_cells(text, block)
                )
                take(Row(table, cells, line, is_ended))
            unread, pending = unread + pending, []
        elif not text.startswith("=="):
            pending.append(line)
    account_for(tables, unread, is_ended, notes)
    return tables


def _summary_cells(text: str, block: str) -> dict[str, str]:
    return dict(zip(_SUMMARY_COLUMNS, text.split(None, 6), strict=False)) | {"type": block}


def _trace_cells(text: str, titles: str, table: Table) -> dict[str, str]:
    """Splits a trace's row into cells. A device's name has single blanks in it, and may end in a number."""
    before = table.columns.index("device") - 2
    rest = r"(?P<device>.+?)\s\s+(?P<context>\d+|-)\s+(?P<stream>\d+|-)\s+(?P<name>\S.*)"
    if not (
        found := re.match(rf"\s*(?P<start>\S+)\s+(?P<duration>\S+)\s+(?:{_CELL}){{{before}}}{rest}", text)
    ):
        raise ValueError("it lacks cells")
    if table.columns[-2] == "stream":
        return found.groupdict()
    return found.groupdict() | {"name": text[titles.lower().rindex("name") :]}
