"""Holds the commands that take a script's command line, and need no config."""

from pathlib import Path
from typing import Annotated

import typer

from stepbench.cli.options import (
    AnswerAsJson,
    Budget,
    Hosts,
    LeaveOut,
    LookAhead,
    Nodes,
    Parity,
    Repeats,
    Results,
    SamplesPerStep,
    Steps,
    TotalSteps,
    Unit,
    WarmupSteps,
    Writes,
    stopping_keys,
    where_it_runs,
)
from stepbench.forwarding.commands import shown_lines
from stepbench.forwarding.terminal import print_answer
from stepbench.pipeline.starting import exec_snakemake, lock_for_snakemake
from stepbench.records import Values
from stepbench.store import results_folder


def ab(
    commands: Annotated[list[str], typer.Argument(metavar='"COMMAND" "COMMAND"...')],
    steps: Steps = None,
    warmup_steps: WarmupSteps = None,
    repeats: Repeats = None,
    budget: Budget = None,
    samples_per_step: SamplesPerStep = None,
    unit: Unit = None,
    total_steps: TotalSteps = None,
    leave_out: LeaveOut = None,
    look_ahead: LookAhead = None,
    parity: Parity = True,
    fail_on: Annotated[
        str | None, typer.Option(metavar="slower", help="Make it a gate, which passes only on evidence.")
    ] = None,
    resolution: Annotated[
        str | None, typer.Option(help="The difference that does not matter to you.  [default: 2%]")
    ] = None,
    nodes: Nodes = None,
    hosts: Hosts = None,
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Compare PyTorch training scripts as they are, with no config.

    The first is the baseline. Tables and JSON call them a, b and so on. The same command resumes, and adds
    rounds if the answer was not settled. The config is left in results/ab.yaml.
    """
    from stepbench.plan import generated_config

    settings: Values = {"steps": steps, "warmup_steps": warmup_steps, "samples_per_step": samples_per_step}
    settings |= {"unit": unit, "total_steps": total_steps, "leave_out": leave_out, "look_ahead": look_ahead}
    config = generated_config.of_commands(
        commands,
        settings | where_it_runs(nodes, hosts, writes),
        stopping_keys(repeats, budget, resolution)
        | {"parity": None if parity else False, "fail_on": fail_on},
    )
    _run_commands("ab", commands, config, results)


def race(
    commands: Annotated[list[str], typer.Argument(metavar='"COMMAND" "COMMAND"...')],
    target: Annotated[
        str, typer.Option(help="The value to reach, or what the baseline reaches.")
    ] = "baseline",
    metric: Annotated[
        str | None,
        typer.Option(help="The words before a printed number to use in place of the training loss."),
    ] = None,
    higher: Annotated[
        bool | None,
        typer.Option("--higher/--lower", help="Which is better, if the metric's name does not tell."),
    ] = None,
    seeds: Annotated[int | None, typer.Option(min=2, help="A number of seeds, in place of `auto`.")] = None,
    budget: Budget = None,
    length: Annotated[str | None, typer.Option(help="How long each run may train, as in 10m.")] = None,
    total_steps: TotalSteps = None,
    nodes: Nodes = None,
    hosts: Hosts = None,
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Find which PyTorch training script reaches a loss sooner, for a change that alters the mathematics.

    The first is the baseline. The same command resumes. The config is left in results/race.yaml.
    """
    from stepbench.plan import generated_config

    # The run that sets the target does not count.
    repeats = seeds and seeds + (target == "baseline")
    keys: Values = {"target": target, "metric": metric, "higher_is_better": higher, "length": length}
    config = generated_config.of_a_race(
        commands,
        {"total_steps": total_steps} | where_it_runs(nodes, hosts, writes),
        keys | stopping_keys(str(repeats) if repeats else None, budget),
    )
    _run_commands("race", commands, config, results)


def tune(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    steps: Steps = None,
    warmup_steps: WarmupSteps = None,
    repeats: Repeats = None,
    budget: Budget = None,
    samples_per_step: SamplesPerStep = None,
    unit: Unit = None,
    total_steps: TotalSteps = None,
    leave_out: LeaveOut = None,
    look_ahead: LookAhead = None,
    parity: Parity = True,
    nodes: Nodes = None,
    hosts: Hosts = None,
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Find the switches that make a PyTorch training script fastest, with no config.

    --budget is the time of the whole command. The same command resumes, and goes on with a larger one.
    The config is left in results/tune.yaml.
    """
    from stepbench.pipeline.tune import start_tuning

    settings: Values = {"steps": steps, "warmup_steps": warmup_steps, "samples_per_step": samples_per_step}
    settings |= {"unit": unit, "total_steps": total_steps, "leave_out": leave_out, "look_ahead": look_ahead}
    keys = stopping_keys(repeats, budget) | {"parity": None if parity else False}
    results_folder.choose(results)
    start_tuning(command, settings | where_it_runs(nodes, hosts, writes), keys)


def apply(file: Path, command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")]) -> None:
    """Run the real training with the switches of a file in results/best, and with no edit.

    It runs to its end, and writes its files, as it would without stepbench.
    """
    from stepbench.pipeline.apply import apply

    apply(file, command[1:] if command[0] == "--" else command)


def profile(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    warmup_steps: WarmupSteps = None,
    total_steps: TotalSteps = None,
    look_ahead: LookAhead = None,
    memory_limit: Annotated[
        str | None,
        typer.Option(help="The host memory that it may use, and in which a batch must fit, as in 6G."),
    ] = None,
    nodes: Nodes = None,
    hosts: Hosts = None,
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Show where a PyTorch training script's time and memory go, and measure what each fix would gain."""
    from stepbench.pipeline.diagnose import diagnose
    from stepbench.plan import generated_config
    from stepbench.report.console import console

    settings: Values = {"warmup_steps": warmup_steps, "total_steps": total_steps, "look_ahead": look_ahead}
    config = generated_config.of_a_profile(
        command, settings | {"memory_limit": memory_limit} | where_it_runs(nodes, hosts, writes)
    )
    results_folder.choose(results)
    print_answer(diagnose(config, console()))


def _run_commands(name: str, commands: list[str], config: Values, results: Path | None) -> None:
    """Says which point is which command, saves the config that was made of them, and runs it."""
    from stepbench.plan import generated_config

    for point, command in zip(config["experiments"][name]["variants"], shown_lines(commands), strict=True):
        print(f"{point}: {command}", flush=True)
    results_folder.choose(results)
    with lock_for_snakemake():
        exec_snakemake(
            generated_config.save(f"{name}.yaml", config, Path.cwd()), ["--config", "retry=undecided"], ""
        )
