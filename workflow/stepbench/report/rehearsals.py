"""Prints the output of `stepbench rehearse`."""

import itertools

from stepbench.analysis.fitting import FOR_TENSORS, Forecast
from stepbench.records import Values
from stepbench.report.console import console, table


def as_json(forecast: Forecast) -> Values:
    return {
        "experiment": forecast.experiment,
        "point": forecast.label,
        "status": forecast.status,
        "peak_memory_mb": forecast.rehearsal.peak_mb,
        "lasting_mb": forecast.rehearsal.lasting_mb,
        "limit_mb": forecast.room.limit_mb,
        "notes": forecast.notes,
    }


def print_forecasts(forecasts: list[Forecast], fakes_cuda: bool) -> None:
    out, sizes = console(), ("peak, GiB", "between steps, GiB", "room, GiB")
    for name, own in itertools.groupby(forecasts, lambda each: each.experiment):
        points, noted = table(name, "point", "status", *sizes, numeric=sizes), dict[str, list[str]]()
        for each in own:
            figures = each.rehearsal.peak_mb, each.rehearsal.lasting_mb, each.room.limit_mb
            status = "does not fit" if each.status == "oom" else each.status
            points.add_row(each.label, status, *(f"{mb / 1024:,.2f}" if mb else "" for mb in figures))
            for note in each.notes:
                noted.setdefault(note, []).append(each.label)
        out.print(points)
        for note, labels in noted.items():
            out.print(
                f"  {labels[0]}{f' and {len(labels) - 1} more' if len(labels) > 1 else ''}: {note}",
                soft_wrap=True,
            )
    for sentence in _footnotes(forecasts, fakes_cuda):
        out.print(sentence, soft_wrap=True)


def _footnotes(forecasts: list[Forecast], fakes_cuda: bool) -> list[str]:
    rooms = [each.room for each in forecasts if each.rehearsal.peak_mb]
    said = []
    if rooms:
        said.append(
            "\nThe peak is for one rank, and leaves out compiling, kernels' workspaces, loaders and parity "
            "passes."
        )
    if gpus := [room for room in rooms if room.on_gpu]:
        said.append(
            f"On a GPU it counts tensors. They get {FOR_TENSORS:.0%} of its memory; the driver, NCCL and the "
            "allocator's slack are not predicted."
        )
        if not all(room.limit_mb for room in gpus):
            said.append("`--device NAME`, as in H100, says whether they fit.")
        if not fakes_cuda:
            said.append(
                "This torch cannot fake a GPU, so fake CPU tensors stood in: "
                "one on the wrong device goes unseen."
            )
    failing = sum(each.fails for each in forecasts)
    unknown = sum(each.status == "unknown" for each in forecasts)
    return [
        *said,
        f"{failing} of {len(forecasts)} points would fail or not "
        f"fit{f', and {unknown} could not be rehearsed' if unknown else ''}.",
    ]
