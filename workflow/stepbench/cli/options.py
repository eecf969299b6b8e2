"""Holds the options that several commands share."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stepbench.forwarding.terminal import reserve_stdout
from stepbench.records import Values


def _reserve_stdout(is_wanted: bool) -> bool:
    if is_wanted:
        reserve_stdout()
    return is_wanted


AnswerAsJson = Annotated[
    bool,
    typer.Option(
        "--json",
        callback=_reserve_stdout,
        help="Print the answer as one JSON document. All text goes to standard error.",
    ),
]
Nodes = Annotated[int | None, typer.Option(min=1, help="How many nodes start the command.")]
Hosts = Annotated[str | None, typer.Option(metavar="A,B", help="The hosts to run on, over ssh.")]
Repeats = Annotated[str | None, typer.Option(help="A number of rounds, in place of `auto`.")]
Budget = Annotated[str | None, typer.Option(help="How long to measure at most, as in 90s or 10m.")]
Steps = Annotated[str | None, typer.Option(help="Timed steps of each run, in place of `auto`.")]
WarmupSteps = Annotated[int | None, typer.Option(min=1, help="Untimed steps.  [default: 5]")]
SamplesPerStep = Annotated[float | None, typer.Option(help="In place of the inferred count.")]
Unit = Annotated[str | None, typer.Option(help="What a speed-up counts: samples, tokens or steps.")]
TotalSteps = Annotated[int | None, typer.Option(help="The length of the real run, for its forecast.")]
LeaveOut = Annotated[
    list[str] | None,
    typer.Option(metavar="KIND", help="Recurring work that is not to count, such as evaluation."),
]
LookAhead = Annotated[float | None, typer.Option(help="Seconds of fast-forward.  [default: 30]")]
Parity = Annotated[bool, typer.Option(help="Check that the mathematics held.")]
Results = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Where results go.  [default: results, or stepbench-results if that is yours]"
    ),
]
Writes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PATH", help="A folder that the runs may really change. It can be given several times."
    ),
]


def stopping_keys(
    repeats: str | None, budget: str | None, resolution: str | None = None
) -> dict[str, object]:
    from stepbench.plan.generated_config import given
    from stepbench.plan.stopping_keys import StoppingKeys
    from stepbench.plan.validation import validate

    validate(
        StoppingKeys, keys := given({"repeats": repeats, "budget": budget, "resolution": resolution}), ""
    )
    return keys


def where_it_runs(nodes: int | None, hosts: str | None, writes: list[str] | None) -> Values:
    """Gives the settings that `--nodes`, `--hosts` and `--writes` stand for."""
    names = None if hosts is None else [name.strip() for name in hosts.split(",")]
    return {"nodes": nodes, "hosts": names, "writes": writes or None}


def joined(writes: list[str] | None) -> str:
    return os.pathsep.join(os.path.expanduser(each) for each in writes or [])  # noqa: PTH111
