"""Reads any profiler's file into one `Profile`. The format is told from the content."""

import re
from collections.abc import Callable
from pathlib import Path

from stepbench.errors import InputError
from stepbench.readers.categories import Categories
from stepbench.readers.files import (
    UnknownFormat,
    naming,
    open_unpacked,
    refuse_if_huge,
    refuse_if_no_file,
    refuse_if_utf16,
)
from stepbench.readers.log_lines import lines
from stepbench.readers.profiles import gaps, kineto
from stepbench.readers.profiles.builder import ProfileBuilder
from stepbench.records import MAX_UNPACKED_MB, Profile

EMPTY = "the profile is empty: no kernel was recorded"

_Reader = Callable[[Path, ProfileBuilder], str]
"""A reader fills the `ProfileBuilder`, and gives the format's name."""

_JSON_OBJECT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')


def read_profile(
    path: Path,
    categories: Categories | None = None,
    limit_mb: int = MAX_UNPACKED_MB,
    between: str | None = None,
    steps_only: bool = False,
    with_launchers: bool = False,
) -> Profile:
    """Reads a profiler's file. With `between`, only what ran between the two calls of that kernel counts.

    `steps_only` leaves out kernels that were launched before a trace's first step.
    """
    with naming(path):
        refuse_if_no_file(path, "the profiler's files")
        refuse_if_utf16(path)
        refuse_if_huge(path, limit_mb)
        builder = ProfileBuilder(categories or Categories(), steps_only, with_launchers)
        profile = builder.profile(_reader(path)(path, builder), between)
    if not profile.kernels:
        profile.notes.insert(0, "it holds copies and no kernel" if profile.copies else EMPTY)
    if not between:  # the launch calls are those of the whole file
        profile.notes += gaps.missing_kernels(profile, builder.launch_calls)
    profile.notes += gaps.unclassified(profile, builder.categories)
    return profile


def _reader(path: Path) -> _Reader:
    with open_unpacked(path) as file:
        start = file.read(4096)
    if not start:
        raise InputError("has 0 bytes; the profiler wrote nothing, or the copy failed")
    if kineto.SIGNATURE.match(start):
        return kineto.read
    return _reader_by_closer_look(path, start)


def _reader_by_closer_look(path: Path, start: bytes) -> _Reader:
    # A trace is spared the time that these take to compile their patterns.
    from stepbench.readers.profiles import (
        databases,
        key_averages,
        ncu,
        ncu_text,
        nsys,
        nvprof,
        reports,
        rocprof,
        rocprof_json,
    )

    if start.startswith(b"SQLite format 3"):
        return databases.read
    if start.startswith(reports.NCU_MAGIC):
        return reports.read_ncu
    if start.startswith(reports.NSYS_MAGIC):
        return reports.read_nsys
    if rocprof_json.SIGNATURE.match(start):
        return rocprof_json.read
    if _JSON_OBJECT.match(start) and any('"traceEvents"' in line for line in lines(path)):
        return kineto.read
    says_empty = False
    for line in lines(path):
        for module in (nvprof, ncu, nsys, rocprof, ncu_text, key_averages):
            if module.SIGNATURE.search(line):
                return module.read
        says_empty |= "No kernels were profiled" in line
    if says_empty:
        return lambda path, builder: "nvprof or ncu"
    raise UnknownFormat(
        "is in no known format; stepbench reads the PyTorch profiler's traces and tables, the text and CSV "
        "of nsys, ncu and nvprof, rocprof's CSV and JSON, and nsys, rocprofv3 and rpd databases (text must "
        "be UTF-8). A training log goes to `stepbench log`"
    )
