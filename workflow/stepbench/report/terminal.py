"""Shows a plan and its outcome in the terminal."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.padding import Padding

from stepbench import passes
from stepbench.analysis import units
from stepbench.analysis.findings import Findings
from stepbench.analysis.regression import Regressions
from stepbench.analysis.row import Row
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.changes import measured_again
from stepbench.measure.work import all_left
from stepbench.records import Job, Result
from stepbench.report.console import console, table
from stepbench.report.devices import idle_gpus
from stepbench.report.keeping import lines_to_keep
from stepbench.report.numbers import number, ratio, signed
from stepbench.report.phrases import interval, speedup_cell
from stepbench.report.wording import conclusions, kernels_moved, remarks, shortened
from stepbench.store.masking import masked

_ROWS, _DIFFS = 30, 4


def print_plan(stored: StoredResults, retry_failed: bool = False) -> None:
    current = stored.without(stored.stale(retry_failed))
    out, due, shown = console(), all_left(current), stored.for_people()
    left: dict[str, Counter[str]] = defaultdict(Counter)
    for job in due:
        left[job.point][job.kind] += 1
    in_play = {
        member.point for each in shown.plan.experiments for member in shown.in_play(each.members)
    } | set(left)
    for experiment in shown.plan.experiments:
        points = table(f"{experiment.name} ({experiment.workload})", "point", "id", "stored", "left to run")
        if experiment.search:
            points.caption = f"a search chooses among {len(experiment.members):,} points as it goes"
        for member in (each for each in experiment.members if each.point in in_play):
            jobs = [job for job in shown.jobs_of(experiment, member) if passes.of(job).rule]
            ended = Counter(result.status for job in jobs if (result := shown.result(job.id)))
            points.add_row(member.label, member.point, _counted(ended), _counted(left[member.point]))
        out.print(points)
    for sentence in measured_again(stored.plan, stored.store, stored.begun()):
        out.print(sentence, soft_wrap=True)
    for damage in shown.damaged.values():
        out.print(f"{damage.why}. It will be measured again.", soft_wrap=True)
    timed, runs_left = (
        [job for job in jobs if passes.of(job).rule == "measure" and job.point in in_play]
        for jobs in (shown.jobs.values(), due)
    )
    is_open = {
        member.point
        for each in shown.plan.experiments
        if each.stopping_rule.is_auto
        for member in each.members
    }
    further = (
        " Further rounds follow until each point is settled."
        if (any(job.point in is_open for job in runs_left))
        else ""
    )
    out.print(
        f"{len({job.point for job in timed})} points, {len({job.id for job in (*timed, *runs_left)})} runs. "
        f"Left to run: {len(runs_left)} runs and {len(due) - len(runs_left)} passes.{further}"
    )


def outcome_line(stored: StoredResults, job: Job, result: Result) -> str:
    figure = f", {result.figures.samples_per_s:,.5g} samples/s" if result.figures else ""
    if result.search and result.search.batch:
        figure = f", batch {result.search.batch}"
    line = f"{stored.describe(job)}: {result.status}{figure}{': ' + result.reason if result.reason else ''}"
    return masked(line, stored.plan.points[job.point])


def _counted(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in counts.items()) or "-"


def summary(findings: list[Findings], report: Path) -> str:
    """Gives the summary of a sweep, laid out for this terminal."""
    out = console()
    with out.capture() as text:
        for each in findings:
            unit = units.of_all(each.rows)
            columns = ("point", "status", f"{unit}/s", "speed-up", "95% interval", "verdict", "parity")
            verdicts = table(each.experiment.name, *columns, numeric=(f"{unit}/s", "speed-up"))
            verdicts.show_edge = False
            for row in (shown := each.main_rows[:_ROWS]):
                parity = row.parity.state if row.parity else ""
                verdicts.add_row(
                    row.label,
                    row.status,
                    number(row.samples_per_s and row.rate(unit)),
                    speedup_cell(row.speedup),
                    interval(row.speedup),
                    row.verdict,
                    parity,
                )
            if len(each.rows) > len(shown):
                verdicts.caption = f"and {len(each.rows) - len(shown)} more"
            out.print()
            _print_sentences(out, first := idle_gpus(each.rows))
            out.print(verdicts)
            notes = [f"{row.label}: {'; '.join(row.notes)}" for row in shown if row.notes]
            said = [sentence for sentence in conclusions(each) if sentence not in first]
            details = [*remarks(each), *notes]
            # A search and a race are run for their conclusions, so those come last.
            concludes_last = bool(each.searches or each.experiment.target)
            _print_sentences(out, details if concludes_last else said + details)
            for row in shown[: 2 if each.searches else _DIFFS + 1] if len(findings) == 1 else ():
                print_kernels(out, row)
            if concludes_last:
                out.print()
                _print_sentences(out, said)
            for lines in filter(None, map(lines_to_keep, each.searches)):
                out.print("\n    ".join(["\n  To keep it:", *lines]), soft_wrap=True)
        out.print(f"\nReport: {report.absolute()}", soft_wrap=True)
    return text.get().rstrip("\n")


def _print_sentences(out: Console, sentences: list[str]) -> None:
    for line in sentences:
        out.print(
            Padding(line, (0, 0, 0, 2), expand=False) if out.is_terminal else f"  {line}",
            soft_wrap=not out.is_terminal,
        )


def print_kernels(out: Console, row: Row) -> None:
    moved, caveat = kernels_moved(row)
    if not (moved and row.baseline):
        return
    columns = ("before, ms", "after, ms", "change, ms")
    title = f"Kernels per step, from '{row.baseline.label}' to '{row.label}'"
    kernels = table(title, "kernel", "category", *columns, numeric=columns)
    kernels.show_edge, kernels.min_width = False, len(title)
    for term in moved:
        kernels.add_row(
            shortened(term.name),
            term.category,
            number(term.before_ms),
            number(term.after_ms),
            signed(term.change_ms),
        )
    out.print()
    out.print(kernels)
    if caveat:
        out.print(f"  {caveat}", soft_wrap=True)


def print_regressions(found: Regressions, page: Path) -> None:
    out = console()
    for name, (old, new) in found.changes().items():
        out.print(f"{name}: {old} -> {new}")
    points = table("", "point", "speed-up", "95% interval", "verdict", "finding", numeric=("speed-up",))
    for match in found.matches:
        notes = ([match.finding.replace("_", " ")] if match.finding != "holds" else []) + match.notes
        gain, verdict = (ratio(match.speedup.ratio), match.speedup.verdict) if match.speedup else ("", "")
        points.add_row(match.name, gain, interval(match.speedup), verdict, "; ".join(notes))
    if found.matches:
        out.print(points)
    for side, sweep in (("old", found.old), ("new", found.new)):
        for why in sweep.damaged:
            out.print(f"Left out of the {side} sweep: {why}", soft_wrap=True)
        if names := found.unmatched(sweep):
            out.print(
                f"Only in the {side} sweep: {', '.join(names[:_ROWS])}{', ...' if len(names) > _ROWS else ''}"
            )
    out.print(f"{found.outcome()[1]}\nPage: {page.absolute()}", soft_wrap=True)
