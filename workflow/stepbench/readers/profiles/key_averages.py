"""The table that `key_averages().table()` prints.

An operator's row repeats the time of its kernels, whose own rows are those without any CPU time.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from stepbench.readers.files import NoTimes, Truncated
from stepbench.readers.log_lines import ended_lines
from stepbench.readers.profiles import numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.tables import reading

SIGNATURE = re.compile(r"\bName\s+Self CPU (total )?%\s+Self CPU", re.IGNORECASE)

_DEVICE = "(?:cpu|cuda|xpu|mtia|npu)"
_COLUMN = re.compile(rf"(?:self )?{_DEVICE}(?: total| time avg| mem)?(?: %)?|(?:#|number) of calls")
_FIRST_CELL = re.compile(r"\s(?=\d+\.\d+%\s+\d)")
_CELL = re.compile(r"-?[\d.]+ [KMG]?[bB]\b|\S+")
_FOOTER = re.compile(rf"Self ({_DEVICE}) time total: (\S+s)\b", re.IGNORECASE)
_RANGE = re.compile(r"ProfilerStep|Optimizer\.\w+#|enumerate\(Data|[nr]ccl:|FSDP::|## Call|\w*DataParallel\.")
_COPY = re.compile(r"Memcpy |Memset |Copy(Host|Device)To(Host|Device)|FillBuffer")
_MORE_ROWS = "print it with `sort_by='self_device_time_total', row_limit=-1`"


class _Row(NamedTuple):
    name: str
    calls: int
    on_host: bool
    host_ns: int
    device_ns: int


@dataclass
class _Table:
    columns: list[str]
    rows: list[_Row] = field(default_factory=list)
    totals_ns: dict[bool, int] = field(default_factory=dict)
    """The footer's totals: the CPU's under True, and the device's under False."""

    @property
    def device_column(self) -> str | None:
        return next((name for name in self.columns if re.fullmatch(r"self (?!cpu)\w+", name)), None)

    def kernels(self) -> list[_Row]:
        """Gives the kernels' rows. A user's range has a device row too, and a host row with no kernel."""
        ranges = {row.name for row in self.rows if row.on_host and not row.device_ns}
        on_device = (row for row in self.rows if row.device_ns and not row.on_host)
        return [row for row in on_device if row.name not in ranges and not _RANGE.match(row.name)]


def read(path: Path, builder: ProfileBuilder) -> str:
    tables = _tables(path)
    table = max(reversed(tables), key=lambda each: len(each.kernels()))
    if not table.rows:
        raise Truncated("its table breaks off before the first row")
    if len(tables) > 1:
        builder.notes.append(f"of its {len(tables)} tables, only number {tables.index(table) + 1} counts")
    if not table.device_column and any(re.match(r"(?!cpu)\w+ total", name) for name in table.columns):
        raise NoTimes("before torch 1.7 the table had no self times of the GPU")
    builder.on_cpu = not table.device_column
    counted = [row for row in table.rows if not _RANGE.match(row.name)] if builder.on_cpu else table.kernels()
    if not (builder.on_cpu or counted):
        counted = [row for row in table.rows if row.on_host and row.device_ns and not _RANGE.match(row.name)]
        if counted:
            builder.notes.append("it lists no kernels, so operators stand in, each with its self time")
    for row in counted:
        is_copy = bool(_COPY.match(row.name))
        builder.add(row.name, row.host_ns if builder.on_cpu else row.device_ns, row.calls, is_copy)
    # On the device a step has a range for each stream.
    steps = sorted(
        (row for row in table.rows if row.name == "ProfilerStep*"), key=lambda row: not row.on_host
    )
    builder.steps = steps[0].calls if steps and steps[0].on_host else None
    if any(row.name.endswith("...") for row in counted):
        builder.notes.append("long names are cut short; `max_name_column_width=None` keeps them whole")
    shown_ns = (
        sum(row.host_ns for row in table.rows) if builder.on_cpu else sum(row.device_ns for row in counted)
    )
    if not (total_ns := table.totals_ns.get(builder.on_cpu)):
        builder.notes.append("it lacks its closing total, so rows may be missing")
    elif shown_ns < 0.98 * total_ns:
        share = f"{shown_ns / total_ns:.0%} of the {total_ns / 1e6:,.5g} ms"
        builder.notes.append(f"it is incomplete: its rows hold {share} that it gives in all; {_MORE_ROWS}")
    elif shown_ns > 1.02 * total_ns:
        builder.notes.append(
            f"its rows exceed its total, so one is a marked range and no kernel; {_MORE_ROWS}"
        )
    return "key_averages"


def _tables(path: Path) -> list[_Table]:
    tables: list[_Table] = []
    for line, text in enumerate(ended_lines(path), 1):
        with reading(line, text.endswith("\n")):
            if SIGNATURE.search(text):
                tables.append(_Table(_COLUMN.findall(text.lower())))
            elif tables and (footer := _FOOTER.search(text)):
                tables[-1].totals_ns[footer[1].lower() == "cpu"] = numbers.time_ns(footer[2])
            elif tables and not tables[-1].totals_ns and (first := _FIRST_CELL.search(text)):
                tables[-1].rows.append(_row(tables[-1], text[: first.start()].strip(), text[first.end() :]))
    return tables


def _row(table: _Table, name: str, text: str) -> _Row:
    cells = dict(zip(table.columns, _CELL.findall(text), strict=False))
    calls = cells.get("# of calls") or cells.get("number of calls")
    if not calls or "cpu total" not in cells:
        raise ValueError("it lacks cells")
    own_ns = numbers.time_ns(cells.get("self cpu") or cells.get("self cpu total", ""))
    on_host = bool(own_ns or numbers.time_ns(cells["cpu total"]))
    device_ns = numbers.time_ns(cells.get(column, "")) if (column := table.device_column) else 0
    return _Row(name, numbers.count(calls), on_host, own_ns, device_ns)
