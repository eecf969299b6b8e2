"""Any profiler's file -> one `Profile`. The format is told from the content."""

from collections.abc import Callable
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.files import UnknownFormat, naming, open_unpacked, refuse_if_huge, refuse_if_no_file
from stepbench.readers.log_lines import lines
from stepbench.readers.profiles import databases, kineto, ncu, nsys, nvprof, reports, rocprof
from stepbench.readers.profiles.tally import Tally
from stepbench.records import MAX_UNPACKED_MB, Profile

EMPTY = "the profile is empty: no kernel was recorded"

_Reader = Callable[[Path, Tally], str]
"""Fills the tally, and gives the format's name."""

_BY_TELLING_LINE = (nvprof, ncu, nsys, rocprof)


def read_profile(
    path: Path,
    categories: Categories | None = None,
    limit_mb: int = MAX_UNPACKED_MB,
    between: str | None = None,
    steps_only: bool = False,
) -> Profile:
    """With `between`, only what ran between the two calls of that kernel counts.

    `steps_only` leaves out kernels that were launched before a trace's first step.
    """
    with naming(path):
        refuse_if_no_file(path, "the profiler's files")
        refuse_if_huge(path, limit_mb)
        tally = Tally(categories or Categories(), steps_only)
        profile = tally.profile(_reader(path)(path, tally), between)
    if not profile.kernels:
        profile.notes.insert(0, "it holds copies and no kernel" if profile.copies else EMPTY)
    return profile


def _reader(path: Path) -> _Reader:
    with open_unpacked(path) as file:
        start = file.read(4096)
    if not start:
        raise InputError("has 0 bytes; the profiler wrote nothing, or the copy failed")
    if start.startswith(b"SQLite format 3"):
        return databases.read
    if start.startswith(reports.NCU_MAGIC):
        return reports.read_ncu
    if start.startswith(reports.NSYS_MAGIC):
        return reports.read_nsys
    if kineto.TELLING.match(start):
        return kineto.read
    says_empty = False
    for line in lines(path):
        for module in _BY_TELLING_LINE:
            if module.TELLING.search(line):
                return module.read
        says_empty |= "No kernels were profiled" in line
    if says_empty:
        return lambda path, tally: "nvprof or ncu"
    raise UnknownFormat(
        "is in no known format; stepbench reads the PyTorch profiler's traces, nsys and nvprof tables as "
        "text or CSV, ncu and rocprof tables as CSV, and nsys and rocprofv3 databases (text must be UTF-8). "
        "A training log goes to `stepbench log`"
    )
