"""Shows a plan, the end of a run, and the comparison of two sweeps in the terminal."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stepbench import passes
from stepbench.analysis.regression import Regressions
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.changes import measured_again
from stepbench.measure.work import all_left
from stepbench.records import Job, Result
from stepbench.report.console import console, table
from stepbench.report.numbers import ratio
from stepbench.report.phrases import interval
from stepbench.store.masking import masked

_ROWS = 30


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


def print_regressions(found: Regressions, page: Path) -> None:
    out = console()
    out.print(found.outcome()[1], style="bold", soft_wrap=True)
    points = table("", "point", "speed-up", "95% interval", "verdict", "finding", numeric=("speed-up",))
    for match in found.matches:
        notes = ([match.finding.replace("_", " ")] if match.finding != "holds" else []) + match.notes
        gain, verdict = (ratio(match.speedup.ratio), match.speedup.verdict) if match.speedup else ("", "")
        points.add_row(match.name, gain, interval(match.speedup), verdict, "; ".join(notes))
    if found.matches:
        out.print(points)
    for name, (old, new) in found.changes().items():
        out.print(f"{name}: {old} -> {new}")
    for side, sweep in (("old", found.old), ("new", found.new)):
        for why in sweep.damaged:
            out.print(f"Left out of the {side} sweep: {why}", soft_wrap=True)
        if names := found.unmatched(sweep):
            out.print(
                f"Only in the {side} sweep: {', '.join(names[:_ROWS])}{', ...' if len(names) > _ROWS else ''}"
            )
    out.print(f"Page: {page.absolute()}", soft_wrap=True)
