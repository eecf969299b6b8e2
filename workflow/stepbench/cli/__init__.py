"""The `stepbench` command. Each command imports what it needs, so that all start quickly."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from stepbench.cli import files, scripts
from stepbench.cli.files import AsJson
from stepbench.cli.options import AnswerAsJson, Budget, Repeats, Results, Writes, joined, stopping_keys
from stepbench.errors import InputError, suggest
from stepbench.forwarding.terminal import INTERRUPTED, plain_errors, print_answer
from stepbench.pipeline.starting import CONFIG_KEYS, as_target, exec_snakemake
from stepbench.records import Damaged
from stepbench.records.answer import Answer
from stepbench.store import Store, installation, results_folder

STARTER = Path("stepbench.yaml")

app = typer.Typer(
    help="Find out whether a change makes PyTorch training faster, whether the mathematics held, and why.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command(context_settings={"ignore_unknown_options": True})
def run(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE or PRESET] [SNAKEMAKE ARGUMENTS]")
    ] = None,
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Run a sweep, or resume it.

    Without a file it takes ./stepbench.yaml, or else the default sweep. Further arguments go to Snakemake:
    -n, --cores 4, --verbose, --profile slurm, and --config with budget=10m, resolution=1%, repeats=5,
    retry=failed, retry=undecided or tag=NAME.
    """
    rest = list(arguments or [])
    if any(argument.startswith("--configfile") for argument in rest):
        raise InputError("name the config first, as in `stepbench run FILE`, and leave out --configfile")
    results_folder.choose(results)
    is_named = rest and not rest[0].startswith(("-", *CONFIG_KEYS)) and not as_target(rest[0])
    exec_snakemake(_config_file(rest.pop(0) if is_named else None), rest, joined(writes))


_BEFORE_A_COMMAND = {"allow_interspersed_args": False}
app.command()(scripts.ab)
app.command()(scripts.race)
app.command(context_settings=_BEFORE_A_COMMAND)(scripts.tune)
app.command(context_settings=_BEFORE_A_COMMAND)(scripts.apply)
app.command(context_settings=_BEFORE_A_COMMAND)(scripts.profile)


@app.command()
def bisect(
    good: str,
    bad: str,
    config: Annotated[Path, typer.Argument(metavar="[FILE]")] = STARTER,
    repeats: Repeats = None,
    budget: Budget = None,
    tag: Annotated[str, typer.Option(help="Measures afresh, beside the stored runs.")] = "",
    as_json: AnswerAsJson = False,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Find the first commit at which the config's one point got slower.

    Its full hash is the last line. The same command resumes. It exits with 1 if it confirms no such commit.
    """
    from stepbench.pipeline.bisect import bisect

    results_folder.choose(results)
    _end_with(bisect(good, bad, config, stopping_keys(repeats, budget), tag, joined(writes)))


@app.command()
def init(preset: Annotated[str, typer.Argument(help="The preset to start from.")] = "default") -> None:
    """Write a commented ./stepbench.yaml to start from."""
    presets = installation.presets()
    if preset not in presets:
        raise InputError(f"unknown preset '{preset}'; {suggest(preset, presets)}")
    if STARTER.exists():
        raise InputError(f"{STARTER} exists already; move it away to start afresh")
    STARTER.write_bytes(presets[preset].read_bytes())
    print(f"Wrote {STARTER}. Edit it, check it with `stepbench plan`, and start it with `stepbench run`.")


@app.command()
def plan(
    config: Annotated[str | None, typer.Argument(metavar="[FILE or PRESET]")] = None,
    tag: Annotated[str, typer.Option(help="As in --config tag=NAME.")] = "",
    cores: Annotated[int | None, typer.Option(min=1, help="As in --cores N.")] = None,
    profile: Annotated[
        str | None, typer.Option(help="`slurm` or `none`; else as the last sweep here ran.")
    ] = None,
    overrides: Annotated[list[str] | None, typer.Option("--config", help="KEY=VALUE, as for `run`.")] = None,
    results: Results = None,
    writes: Writes = None,
) -> None:
    """Check a config, and list its points and what is left to run."""
    from stepbench.analysis.stored_results import StoredResults
    from stepbench.hardware.machine import probe
    from stepbench.plan.config import load_config
    from stepbench.plan.overrides import parse_overrides
    from stepbench.plan.planner import make_plan
    from stepbench.report.terminal import print_plan

    typed = dict(word.partition("=")[::2] for word in overrides or [])
    given = parse_overrides({"tag": tag, "writes": joined(writes)} | typed)
    results_folder.choose(Path(given.results) if given.results else results)
    loaded = load_config(_config_file(config), given)
    on_slurm = bool(loaded.machines) or _plans_for_slurm(profile or os.environ.get("SNAKEMAKE_PROFILE"))
    print_plan(
        StoredResults.read(make_plan(loaded, probe(cores), given.tag, on_slurm), Store()),
        given.retry == "failed",
    )
    if on_slurm:
        print(
            "These are the runs of `--profile slurm`."
            + (" `--profile none` plans for this machine." if not loaded.machines else "")
        )


@app.command()
def rehearse(
    config: Annotated[str | None, typer.Argument(metavar="[FILE or PRESET]")] = None,
    device: Annotated[
        str | None, typer.Option(help="The GPU that each point must fit, such as H100.")
    ] = None,
    as_json: AsJson = False,
    results: Results = None,
) -> None:
    """Take each point's step without a GPU, and list its errors and its predicted memory.

    It exits with 1 if a point fails or would not fit. With --json, each point gives one line.
    """
    from stepbench.hardware.machine import probe
    from stepbench.hardware.peaks import sheet_named
    from stepbench.pipeline.rehearse import Rehearser
    from stepbench.plan.config import load_config
    from stepbench.plan.planner import make_plan
    from stepbench.report import file_summaries, rehearsals

    results_folder.choose(results)
    sheet = None if device is None else sheet_named(device)
    rehearser = Rehearser(make_plan(load_config(_config_file(config)), probe()), sheet)
    forecasts = list(rehearser.forecasts())
    for each in forecasts if as_json else ():
        file_summaries.print_json(rehearsals.as_json(each))
    if not as_json:
        rehearsals.print_forecasts(forecasts, rehearser.fakes_cuda)
    raise typer.Exit(any(each.fails for each in forecasts))


@app.command()
def report(results: Results = None) -> None:
    """Write the tables and the report from the runs that have finished so far."""
    from stepbench.pipeline.indexes import outdate_products
    from stepbench.report.build import write_report
    from stepbench.report.summary import summary

    results_folder.choose(results)
    os.nice(19)  # a run may be being timed
    plan = Store().latest_plan()
    outdate_products(Store())
    writer = write_report(plan, Store())
    for damage in writer.stored.damaged.values():
        print(f"stepbench: {damage.why}. The next sweep measures it again.", file=sys.stderr)
    print(summary(writer.findings, Store().report))


@app.command()
def compare(
    old: Path,
    new: Path,
    tolerance: Annotated[float, typer.Option(help="The share of throughput that a point may lose.")] = 0.03,
    output: Annotated[Path, typer.Option(help="Where to write the page.")] = Path("compare.html"),
    as_json: AnswerAsJson = False,
) -> None:
    """Compare two sweeps, each a results folder or a saved plan.

    It exits with 1 on a regression, with 3 if the runs do not rule one out, and with 2 when it cannot judge.
    """
    from stepbench.analysis import regression
    from stepbench.report import answers
    from stepbench.report.pages.page import check_is_replaceable, write_page
    from stepbench.report.terminal import print_regressions

    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance is a share from 0 to under 1, as in 0.03 for 3%, not {tolerance:g}")
    check_is_replaceable(output)
    found = regression.compare(regression.Sweep.open(old), regression.Sweep.open(new), tolerance)
    write_page(output, "compare.html", found=found)
    print_regressions(found, output)
    _end_with(answers.of_two_sweeps(found))


@app.command()
def repeat(run_id: str, results: Results = None) -> None:
    """Measure one stored run again, into results/repeats. The tables stay as they are."""
    from stepbench.measure.repeat import repeat_run
    from stepbench.report.terminal import outcome_line

    results_folder.choose(results)
    stored, job, attempt = repeat_run(run_id, Store())
    print(f"{outcome_line(stored, job, attempt.result)}\nRecord and logs: {attempt.folder}")
    raise typer.Exit(0 if attempt.result.status == "ok" else 1)


for command in (files.kernels, files.diff, files.log):
    app.command()(command)


def _end_with(answer: Answer) -> NoReturn:
    print_answer(answer)
    raise typer.Exit(answer.exit_status)


def _plans_for_slurm(profile: str | None) -> bool:
    """Says whether to plan for Slurm, which matters since a run's id depends on where it runs."""
    if profile:
        return "slurm" in profile
    with suppress(Damaged):
        return bool(Store().plans()) and any(
            point.allocation for point in Store().latest_plan().points.values()
        )
    return False


def _config_file(name: str | None) -> Path:
    presets = installation.presets()
    if name is None:
        return STARTER if STARTER.exists() else installation.DEFAULT_CONFIG
    if Path(name).is_file() or (Path(name).exists() and name not in presets):
        return Path(name)
    if name not in presets:
        known = [*presets, *map(str, Path(name).parent.glob("*.y*ml"))]
        raise InputError(f"'{name}' is neither a file nor a preset; {suggest(name, known)}")
    return presets[name]


def main() -> None:
    try:
        with plain_errors():
            app()
    except SystemExit as ending:
        if ending.code == INTERRUPTED.exit_status:  # Typer turns Ctrl-C into this.
            print_answer(INTERRUPTED)
        raise
