"""Nsight Compute's CSV: long (a row per launch and metric), raw (a row per launch), and summaries."""

from collections.abc import Hashable
from pathlib import Path

from stepbench.readers.files import NoTimes, Truncated
from stepbench.readers.profiles import numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.tables import Row, header, read_csv

SIGNATURE = header(
    r"Process ID\W+Process Name\W|\bID\W.*(Kernel|Function) Name\W",
    ("ID|Process ID", "(Kernel|Function|Demangled) Name"),
)

# Best first. `Kernel Time` is a date.
TIMES = (
    *("gpu__time_duration.sum", "duration", "gpu__time_duration.avg"),
    *("gpu__time_active.sum", "gpu__time_active.avg"),
)
_LAUNCH = ("id", "process id", "host name", "device", "block size", "grid size")
Launch = tuple[str, list[tuple[int, int, int]]]
"""The name, and each time that was found: its place in TIMES, the nanoseconds and the calls."""


def read(path: Path, builder: ProfileBuilder) -> str:
    launches: dict[Hashable, Launch] = {}

    def take(row: Row) -> None:
        name = row.name(row.table.first_of("kernel name", "demangled name") or "function name")
        times = launches.setdefault((row.table, name, *map(row.cells.get, _LAUNCH)), (name, []))[1]
        builder.devices.add((row.cells.get("host name"), row.cells.get("device")))
        if not row.table.has("metric name"):
            if not row.is_ended and len(row.cells) < len(row.table.columns):
                raise ValueError("it lacks cells")
            if column := row.table.first_of(*TIMES):
                times.append((0, row.time_ns(column), 1))
            return
        is_summary = row.table.has("invocations")
        cell = row["average" if is_summary else "metric value"]
        if (metric := row["metric name"].lower()) in TIMES:
            calls = numbers.count(row["invocations"]) if is_summary else 1
            if (unit := row["metric unit"]) not in numbers.NS_PER:
                raise ValueError(f"'{cell}' has the unit '{unit}'")
            each = numbers.number(cell, numbers.NS_PER[unit] == 1, row.table.decimal_comma)
            times.append((TIMES.index(metric), round(each * numbers.NS_PER[unit] * calls), calls))

    tables = read_csv(path, SIGNATURE, take, builder.notes, ragged=True)
    add_launches(list(launches.values()), builder)
    if tables and tables[0].has("invocations"):
        return "ncu summary"
    return "ncu long" if tables and tables[0].has("metric name") else "ncu raw"


def add_launches(launches: list[Launch], builder: ProfileBuilder) -> None:
    timeless = [name for name, times in launches if not times]
    if launches and len(timeless) == len(launches):
        raise NoTimes("it holds other metrics only; run ncu with --metrics gpu__time_duration.sum")
    if len(timeless) == 1 and not launches[-1][1]:
        raise Truncated("its last launch has no duration")
    if timeless:
        builder.notes.append(
            f"{len(timeless)} launches have no duration and are left out, as of {timeless[0][:80]}"
        )
    for name, times in launches:
        if times:
            builder.add(name, *min(times)[1:])
    builder.notes.append(
        "ncu runs each kernel alone, with caches flushed and often clocks locked, unlike in training"
    )
