"""The `.rpd` database of ROCm's rocmProfileData, which holds the timeline of all of a job's processes."""

import re
import sqlite3
from collections import Counter

from stepbench.readers.files import NoTimes
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.readers.profiles.gaps import is_launch, lost_times

SIGNATURE_TABLE = "rocpd_op"

# The views drop a row whose strings were never written, and change between versions, so the tables are read.
_OPERATIONS = """
SELECT CAST(kind.string AS TEXT), CAST(description.string AS TEXT), start, end, gpuId FROM rocpd_op
LEFT JOIN rocpd_string AS kind ON kind.id = opType_id
LEFT JOIN rocpd_string AS description ON description.id = description_id
"""
_CALLS = """
SELECT CAST(string AS TEXT), calls
FROM (SELECT apiName_id, count(*) AS calls FROM rocpd_api GROUP BY apiName_id)
JOIN rocpd_string ON rocpd_string.id = apiName_id
"""
# The kinds are those of roctracer, rocprofiler-sdk and CUPTI. A `Task` is a kernel that a graph launched.
_KERNEL = re.compile(r"Kernel|^Task$")
_COPY = re.compile(r"copy|fill|memcpy|memset", re.IGNORECASE)
_NO_WORK = re.compile(r"barrier|marker", re.IGNORECASE)


def read(database: sqlite3.Connection, builder: ProfileBuilder) -> None:
    gpus, unknown, copies = set[int](), Counter[str](), list[tuple[str, int, int, int | None]]()
    nameless = timeless = 0
    for kind, description, start, end, gpu in database.execute(_OPERATIONS):
        kind = kind or ""
        is_copy = bool(_COPY.search(kind))
        if _NO_WORK.search(kind):
            continue
        if not (is_copy or description or _KERNEL.search(kind)):
            unknown[kind or "unnamed"] += 1
            continue
        name = kind if is_copy else description or "unnamed"
        nameless += not (is_copy or description)
        if start == 0 or end == 0:
            builder.add(name, 0, is_copy=is_copy)
            timeless += 1
        elif is_copy:
            copies.append((name, start, end, gpu if _knows_its_gpu(kind, description) else None))
        else:
            builder.launch(name, start, end, gpu)
            gpus.add(gpu)
    if timeless and not (gpus or copies):
        raise NoTimes("the tracer gave every kernel a start or an end of 0")
    _add_copies(copies, gpus, builder)
    if timeless:
        builder.notes.append(lost_times(timeless))
    if nameless:
        builder.notes.append(
            f"{nameless:,} kernel calls have no name; the tracer may not have finished writing"
        )
    if unknown:
        kinds = ", ".join(kind[:40] for kind, _ in unknown.most_common(3))
        builder.notes.append(f"{unknown.total():,} operations of an unknown kind are left out: {kinds}")
    for name, calls in database.execute(_CALLS):
        if is_launch(name):
            builder.launch_calls[name] += calls  # each process has its own row for a name


def _knows_its_gpu(kind: str, description: str | None) -> bool:
    """On rocprofiler-sdk, the tracer writes GPU 0 for every copy."""
    return not (kind.startswith("MEMORY_COPY") or (kind == "Memcpy" and description))


def _add_copies(
    copies: list[tuple[str, int, int, int | None]], gpus: set[int], builder: ProfileBuilder
) -> None:
    unplaced = 0
    for name, start, end, gpu in copies:
        if gpu is None and len(gpus) > 1 and start <= end:
            builder.add(name, end - start, is_copy=True)
            unplaced += 1
        else:
            builder.launch(name, start, end, next(iter(gpus), 0) if gpu is None else gpu, is_copy=True)
    if unplaced:
        builder.notes.append(
            f"{unplaced:,} copies name no GPU, so they are in the totals and not on the timeline"
        )
