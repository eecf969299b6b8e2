"""Writes what `stepbench log OLD NEW` says: in the terminal, as JSON or as a page."""

from pathlib import Path
from typing import Any

from stepbench.analysis.log_diff import LogDiff, LoggedRun
from stepbench.report.console import console, table
from stepbench.report.file_summaries import log_json, pauses_of
from stepbench.report.numbers import number, ratio, time_span

_ONE_RUN_EACH = "Each log is one run, so these figures have no interval."


def sentences(found: LogDiff) -> list[str]:
    """Gives the answer first."""
    unit, step_name = f"{found.step_name}s" if found.unit == "steps" else found.unit, found.step_name
    if not found.speedup:
        said = ["The logs give no rates that can be compared."]
    else:
        whole = f", and {ratio(found.whole_speedup)}x with all pauses" if found.whole_speedup else ""
        said = [f"The new run trains {ratio(found.speedup)}x as many {unit} a second as the old one{whole}."]
    if at_a_step := found.at_the_last_shared_step:
        step, old, new = at_a_step
        said.append(
            f"At {step_name} {step:,.0f}, the last that both have, its loss is {number(new)}, "
            f"against {number(old)}."
        )
    if at_a_loss := found.at_a_shared_loss:
        level, before, after = at_a_loss
        said.append(
            f"It reaches a loss of {number(level)} in {time_span(after.seconds or 0)} and "
            f"{after.step:,.0f} {found.new.step_name}s, "
            f"against {time_span(before.seconds or 0)} and {before.step:,.0f} {found.old.step_name}s."
        )
    if not found.curves:
        said.append("The logs do not both give a training loss.")
    return [*said, _ONE_RUN_EACH]


def rows(found: LogDiff) -> list[tuple[str, str, str]]:
    def figures(run: LoggedRun) -> dict[str, str]:
        log, unit = run.log, found.unit or "steps"
        names = {"steps": f"{run.step_name}s/s", "samples": "samples/s", "tokens": "tokens/s"}
        whose = " of one rank" if log.samples_per_s and log.scope == "per_rank" else ""
        return {
            names["steps"]: number(log.steps_per_s),
            names["samples"]: number(log.samples_per_s) + whose,
            names["tokens"]: number(log.tokens_per_s),
            f"{names[unit]} with all pauses": number(log.whole_rate(unit)),
            "pauses": pauses_of(log),
            f"logged {run.step_name}s": f"{log.logged_steps:,}",
            "taken from": log.basis.replace("`", "") if log.has_rate else "",
        }

    old, new = map(figures, found.runs)
    names = dict.fromkeys(name for pair in zip(old, new, strict=True) for name in pair)
    return [(name, old.get(name, ""), new.get(name, "")) for name in names if old.get(name) or new.get(name)]


def as_json(found: LogDiff) -> dict[str, Any]:
    at_a_step, at_a_loss = found.at_the_last_shared_step, found.at_a_shared_loss
    return {
        "unit": found.unit,
        "speedup": found.speedup,
        "whole_speedup": found.whole_speedup,
        "last_shared_step": at_a_step and dict(zip(("step", "old_loss", "new_loss"), at_a_step, strict=True)),
        "shared_loss": at_a_loss
        and {"loss": at_a_loss[0], "old_s": at_a_loss[1].seconds, "new_s": at_a_loss[2].seconds},
        "old": log_json(found.old.log),
        "new": log_json(found.new.log),
        "warnings": found.warnings,
    }


def print_diff(found: LogDiff) -> None:
    out, figures = console(), table("", "", "old", "new")
    for line in (*sentences(found), *found.warnings):
        out.print(line, soft_wrap=True)
    for row in rows(found):
        figures.add_row(*row)
    out.print(figures)


def write_diff(found: LogDiff, path: Path) -> None:
    from stepbench.report.pages.page import write_page  # These take a second to import.
    from stepbench.report.pages.table import Table
    from stepbench.report.plots import logs

    figures = Table(
        "logs", "logs", [{"figure": name, "old": old, "new": new} for name, old, new in rows(found)]
    )
    write_page(
        path, "logs.html", found=found, said=sentences(found), figures=figures, images=logs.images(found)
    )
