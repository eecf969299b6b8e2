"""The commands that read other programs' files, with no config and no run."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from stepbench.errors import InputError
from stepbench.records import MAX_UNPACKED_MB
from stepbench.store.masking import masked

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
SizeLimit = Annotated[int, typer.Option(min=1, help="Refuse a file that unpacks to more MiB than this.")]
Top = Annotated[int, typer.Option(min=1, help="Rows of each table.")]
Rules = Annotated[Path | None, typer.Option(help="A YAML file of `category: [patterns]`.")]
StepCount = Annotated[int | None, typer.Option(min=1, help="Its steps, where the files do not tell.")]
DeviceCount = Annotated[int | None, typer.Option(min=1, help="The GPUs that its summary adds up.")]


def kernels(
    files: list[Path],
    as_json: AsJson = False,
    top: Top = 20,
    categories: Rules = None,
    max_unpacked_mb: SizeLimit = MAX_UNPACKED_MB,
) -> None:
    """Print the kernels in files from the PyTorch profiler, nsys, ncu, nvprof or rocprof.

    With --json, each file gives one line.
    """
    from stepbench.readers.categories import Categories, read_rules
    from stepbench.readers.profiles import read_profile
    from stepbench.report import file_summaries

    sorter, failed = Categories(read_rules(categories) if categories else None), False
    for path in files:
        try:
            profile = read_profile(path, sorter, max_unpacked_mb)
        except InputError as error:
            print(f"stepbench: {error}", file=sys.stderr)
            failed = True
            continue
        if as_json:
            file_summaries.print_json({"file": str(path)} | file_summaries.profile_json(profile, sorter))
        else:
            file_summaries.print_profile(path, profile, sorter, top)
        _print_notes(path, profile.notes)
    raise typer.Exit(2 if failed else 0)


def log(file: Path, as_json: AsJson = False, max_unpacked_mb: SizeLimit = MAX_UNPACKED_MB) -> None:
    """Print the steps and throughput in another program's training log."""
    from stepbench.readers.logs import read_log
    from stepbench.report import file_summaries

    found = masked(read_log(file, limit_mb=max_unpacked_mb))
    if as_json:
        file_summaries.print_json(file_summaries.log_json(found))
    else:
        file_summaries.print_log(file, found)
    _print_notes(file, found.notes)


def diff(
    old: Path,
    new: Path,
    as_json: AsJson = False,
    output: Annotated[
        Path | None,
        typer.Option(dir_okay=False, help="The page.  [default: diff.html, and none with --json]"),
    ] = None,
    old_steps: StepCount = None,
    new_steps: StepCount = None,
    old_devices: DeviceCount = None,
    new_devices: DeviceCount = None,
    top: Top = 20,
    categories: Rules = None,
    max_unpacked_mb: SizeLimit = MAX_UNPACKED_MB,
) -> None:
    """Say what changed between two profiles, each a file or a folder of ranks."""
    from stepbench.analysis import profile_diff
    from stepbench.readers.categories import Categories, read_rules
    from stepbench.readers.profiles.folders import read_ranks
    from stepbench.report import diffs, file_summaries
    from stepbench.report.pages.page import check_is_replaceable

    sorter = Categories(read_rules(categories) if categories else None)
    before, after = (
        (str(path), read_ranks(path, sorter, max_unpacked_mb, steps, devices))
        for path, steps, devices in ((old, old_steps, old_devices), (new, new_steps, new_devices))
    )
    found = profile_diff.diff(before, after, sorter)
    if page := output or (None if as_json else Path("diff.html")):
        check_is_replaceable(page)
        diffs.write_diff(found, page)
    if as_json:
        file_summaries.print_json(diffs.as_json(found))
    else:
        diffs.print_diff(found, top)
        print(f"Page: {page}")


def _print_notes(path: Path, notes: list[str]) -> None:
    for note in notes:
        print(f"stepbench: {path}: {note}", file=sys.stderr)
