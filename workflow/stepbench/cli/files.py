"""The commands that read other programs' files, with no config and no run."""

import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from stepbench.errors import InputError
from stepbench.records import MAX_UNPACKED_MB, LogFields, TrainingLog
from stepbench.records.log import TimeFormat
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


def log(
    file: Annotated[Path, typer.Argument(help="A log, or a run's folder.")],
    newer: Annotated[Path | None, typer.Argument(help="Another, to compare with the first.")] = None,
    as_json: AsJson = False,
    step: Annotated[str | None, typer.Option(metavar="FIELD", help="The step counter.")] = None,
    time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="A timestamp, or the time so far.")
    ] = None,
    step_time: Annotated[str | None, typer.Option(metavar="FIELD", help="The time of one step.")] = None,
    interval_time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The time since the line before.")
    ] = None,
    loss: Annotated[str | None, typer.Option(metavar="FIELD", help="The training loss.")] = None,
    count_per_step: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="How far the counter rises in a step: 1, or the batch if it counts samples."
        ),
    ] = None,
    time_format: Annotated[TimeFormat | None, typer.Option(help="What a time such as 1:20 means.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            dir_okay=False, help="The page of two logs.  [default: logs.html, and none with --json]"
        ),
    ] = None,
    max_unpacked_mb: SizeLimit = MAX_UNPACKED_MB,
) -> None:
    """Print the rate of training in another program's log, or compare two logs.

    It reads console text, JSON Lines, CSV and TensorBoard's events. It finds the fields that you do not name.
    """
    from stepbench.readers.logs import read_log
    from stepbench.report import file_summaries

    if sum(map(bool, (time, step_time, interval_time))) > 1:
        raise InputError("give only one of --time, --step-time and --interval-time")
    if count_per_step is not None and not 1e-9 <= count_per_step < math.inf:
        raise InputError("--count-per-step must be a positive number")
    if output and not newer:
        raise InputError("--output is for the page that compares two logs; name a second log")
    named = LogFields(step, time, step_time, interval_time, loss, count_per_step, time_format)
    logs = {
        path: masked(read_log(path, None, max_unpacked_mb, named)) for path in filter(None, (file, newer))
    }
    if newer:
        _compare_logs(*((str(path), logs[path]) for path in (file, newer)), as_json=as_json, output=output)
        return
    if as_json:
        file_summaries.print_json(file_summaries.log_json(logs[file]))
    else:
        file_summaries.print_log(file, logs[file])
    _print_notes(file, logs[file].notes)


def _compare_logs(*sides: tuple[str, TrainingLog], as_json: bool, output: Path | None) -> None:
    from stepbench.analysis.log_diff import LogDiff, LoggedRun
    from stepbench.report import log_diffs

    found = LogDiff(*(LoggedRun(name, log) for name, log in sides))
    as_data = log_diffs.as_json(found) if as_json else None
    _show(
        as_data,
        output,
        "logs.html",
        partial(log_diffs.write_diff, found),
        partial(log_diffs.print_diff, found),
    )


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
    from stepbench.report import diffs

    sorter = Categories(read_rules(categories) if categories else None)
    before, after = (
        (str(path), read_ranks(path, sorter, max_unpacked_mb, steps, devices))
        for path, steps, devices in ((old, old_steps, old_devices), (new, new_steps, new_devices))
    )
    found = profile_diff.diff(before, after, sorter)
    as_data = diffs.as_json(found) if as_json else None
    _show(
        as_data, output, "diff.html", partial(diffs.write_diff, found), partial(diffs.print_diff, found, top)
    )


def _show(
    as_data: object,
    output: Path | None,
    usual_page: str,
    write: Callable[[Path], None],
    describe: Callable[[], None],
) -> None:
    """Prints a comparison as JSON, if `as_data` is given, or else in words. Words always come with a page."""
    from stepbench.report import file_summaries
    from stepbench.report.pages.page import check_is_replaceable

    if page := output or (None if as_data else Path(usual_page)):
        check_is_replaceable(page)
        write(page)
    if as_data:
        file_summaries.print_json(as_data)
    else:
        describe()
        print(f"Page: {page}")


def _print_notes(path: Path, notes: list[str]) -> None:
    for note in notes:
        print(f"stepbench: {path}: {note}", file=sys.stderr)
