"""What the terminal shows of a plan and of its outcome."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepbench.analysis.progress import Progress
from stepbench.analysis.regression import Regressions
from stepbench.analysis.summary import Comparison
from stepbench.report.console import console, table
from stepbench.report.numbers import number, ratio
from stepbench.report.wording import interval, what_settles

_ROWS = 30


def print_plan(progress: Progress) -> None:
    out, due = console(), {job.id for job in progress.due()}
    for experiment in progress.plan.experiments:
        points = table(f"{experiment.name} ({experiment.workload})", "point", "id", "stored", "left to run")
        for member in experiment.members:
            stored = Counter(result.status for job in member.jobs if (result := progress.result(job)))
            left = Counter(progress.plan.jobs[job].kind for job in member.jobs if job in due)
            points.add_row(member.label, member.point, _counted(stored), _counted(left))
        out.print(points)
    runs = [job for job in progress.plan.jobs.values() if job.kind == "run"]
    runs_left = sum(job.id in due for job in runs)
    out.print(
        f"{len({job.point for job in runs})} points, {len(runs)} runs. "
        f"Left to run: {runs_left} runs and {len(due) - runs_left} passes."
    )


def _counted(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in counts.items()) or "-"


def print_summary(comparisons: list[Comparison], report: Path) -> None:
    out = console()
    for comparison in comparisons:
        verdicts = table(
            comparison.experiment.name,
            *("point", "status", "samples/s", "speed-up", "95% interval", "verdict", "parity"),
            numeric=("samples/s", "speed-up"),
        )
        for row in comparison.rows[:_ROWS]:
            gain = ratio(row.speedup.ratio) if row.speedup else ""
            verdicts.add_row(
                row.label,
                row.status,
                number(row.samples_per_s),
                gain,
                interval(row.speedup),
                row.verdict,
                row.parity.state if row.parity else "",
            )
        if len(comparison.rows) > _ROWS:
            verdicts.caption = f"and {len(comparison.rows) - _ROWS} more"
        out.print(verdicts)
        for row in comparison.rows[:_ROWS]:
            notes = ["recommended"] * row.recommended + row.notes
            if row.speedup and row.speedup.more_repeats:
                notes.append(what_settles(row.speedup))
            if notes:
                out.print(f"  {row.label}: {'; '.join(notes)}")
    out.print(f"Report: {report.absolute()}", soft_wrap=True)


def print_regressions(found: Regressions, page: Path) -> None:
    out = console()
    for name, (old, new) in found.changes().items():
        out.print(f"{name}: {old} -> {new}")
    points = table("", "point", "speed-up", "95% interval", "verdict", "finding", numeric=("speed-up",))
    for match in found.matches:
        notes = [match.finding.replace("_", " ")] * (match.finding != "holds") + match.notes
        gain, verdict = (ratio(match.speedup.ratio), match.speedup.verdict) if match.speedup else ("", "")
        points.add_row(match.name, gain, interval(match.speedup), verdict, "; ".join(notes))
    if found.matches:
        out.print(points)
    for side, sweep in (("old", found.old), ("new", found.new)):
        if names := found.unmatched(sweep):
            out.print(f"Only in the {side} sweep: {', '.join(names[:_ROWS])}{', ...' * (len(names) > _ROWS)}")
    out.print(f"{found.outcome()[1]}\nPage: {page.absolute()}", soft_wrap=True)
