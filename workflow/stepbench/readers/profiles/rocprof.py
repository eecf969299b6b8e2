"""The CSV files of rocprof, rocprofv2 and rocprofv3: statistics, and one row per dispatch."""

import re
from pathlib import Path

from stepbench.readers.files import NoTimes
from stepbench.readers.profiles import numbers
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.tables import Row, header, read_csv

SIGNATURE = header(
    r"\bName\W+Calls\W+TotalDurationNs|\bIndex\W+KernelName|Dispatch_ID\W.*Kernel_Name|\bKind\W.*Start_Timestamp",
    ("Name", "Calls", "TotalDurationNs"),
    ("Index", "KernelName"),
    ("Dispatch_ID", "Kernel_Name"),
    ("Kind", "Start_Timestamp"),
)
BARRIER = "<barrier packet>"

_API = re.compile(r"(hip[A-Z]|__hip[A-Z]|hsa_|roctx|nccl(?!\w*Kernel)[A-Z])\w*|MARK")
_DOMAIN = re.compile(r"KERNEL_DISPATCH|MEMORY_(COPY|ALLOCATION)|SCRATCH_MEMORY|[A-Z_]+_API")
_COPY = re.compile(r"Copy(Host|Device)To(Host|Device)\w*|FillBuffer|MEMORY_COPY_\w+|async-copy\S*")
_NAMES = ("name", "kernelname", "kernel_name", "direction")


def read(path: Path, builder: ProfileBuilder) -> str:
    statistics: list[tuple[str, int, int]] = []
    dispatches: set[tuple[int, int, str]] = set()

    def take(row: Row) -> None:
        name = row.name(row.table.first_of(*_NAMES) or "kernel name")
        if row.table.has("totaldurationns"):
            statistics.append((name, row.time_ns("totaldurationns", "ns"), numbers.count(row["calls"])))
            if row.table.has("percentage"):
                row.count_share("percentage")
        elif name != BARRIER:
            _dispatch(row, name, builder, dispatches)

    tables = read_csv(path, SIGNATURE, take, builder.notes, loose_name=_NAMES)
    if tables and tables[0].has("totaldurationns"):
        _add_statistics(statistics, path, builder)
        return "rocprofv3 stats" if tables[0].has("minns") else "rocprof stats"
    if tables and tables[0].has("kernelname"):
        return "rocprof dispatches"
    return "rocprofv3 trace" if tables and tables[0].has("agent_id") else "rocprofv2 dispatches"


def _dispatch(row: Row, name: str, builder: ProfileBuilder, seen: set[tuple[int, int, str]]) -> None:
    table = row.table
    edges = table.first_of("beginns", "start_timestamp"), table.first_of("endns", "end_timestamp")
    if not (edges[0] and edges[1]):
        raise NoTimes("it holds counters only; run rocprof with --stats, or a later one with --kernel-trace")
    start, end = numbers.timestamp_ns(row[edges[0]]), numbers.timestamp_ns(row[edges[1]])
    if end < start:
        raise ValueError("it ends before it starts")
    device = row[column] if (column := table.first_of("gpu-id", "gpu_id", "agent_id")) else ""
    if table.has("counter_name"):  # a row for each counter of a dispatch
        if (start, end, device) in seen:
            return
        seen.add((start, end, device))
    builder.launch(name, start, end, device, is_copy=table.has("direction"))


def _add_statistics(rows: list[tuple[str, int, int]], path: Path, builder: ProfileBuilder) -> None:
    """Adds the rows if they are kernels or copies. Tables of API calls and domains have the same header."""
    if rows and all(_DOMAIN.fullmatch(name) for name, _, _ in rows):
        builder.notes.append("it holds totals by domain; the kernels are in *_kernel_stats.csv")
    elif 2 * sum(bool(_API.fullmatch(row[0])) for row in rows) > len(rows) or "marker_api_stats" in path.name:
        builder.notes.append("it holds API calls; the kernels are in *.stats.csv or *_kernel_stats.csv")
    else:
        for name, total_ns, calls in rows:
            if name != BARRIER:
                builder.add(name, total_ns, calls, is_copy=bool(_COPY.fullmatch(name)))
