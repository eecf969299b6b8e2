"""Describes a race in words."""

import statistics
from collections import Counter
from collections.abc import Iterator

from stepbench.analysis import costs
from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row, groups
from stepbench.records import Target
from stepbench.report import unsettled
from stepbench.report.numbers import duration, number, ratio, time_span
from stepbench.report.phrases import first_few, interval

_SAME_STEP = 1.05


def conclusions(findings: Findings) -> list[str]:
    rows = findings.rows
    best = [f"Recommended: {sentence(row, findings)}" for row in rows if row.recommended]
    unjudged = [f"'{row.label}' gets no verdict: {row.objection.why}." for row in rows if row.objection]
    said = [
        *best,
        *first_few(findings.ranked, lambda row: with_its_cure(row, findings)),
        *first_few(unjudged, str),
    ]
    return [*said, *ways_there(findings)] or ["No point has a usable run."]


def ways_there(findings: Findings) -> list[str]:
    """Says what each point needs to reach the target, and which way is the cheapest."""
    timed = [row for row in findings.rows if row.race and not row.is_wrong]
    cheapest = [text for group in groups(timed) for text in _cheapest(group)]
    return [*first_few(timed, way_there, most=8), *cheapest]


def sentence(row: Row, findings: Findings) -> str:
    assert row.speedup and row.baseline and row.race and row.baseline.race
    speedup, this, other = row.speedup, f"'{row.label}'", f"'{row.baseline.label}'"
    goal, seeds = _goal(row, findings), f"{speedup.rounds} seeds"
    if speedup.low is None or speedup.high is None:
        return f"{this} has too few seeds for a verdict on {goal}; raise `budget` or `--seeds`."
    if not (row.race.reached or row.baseline.race.reached):
        return f"Neither {this} nor {other} reaches {goal} in any of {seeds}."
    if not row.race.reached:
        said = f"{this} does not reach {goal} in any of {seeds}, and {other} does"
    elif not row.baseline.race.reached:
        said = f"{this} reaches {goal}, and {other} does not in any of {seeds}"
    elif not speedup.figure:
        counts = [f"{len(each.reached)} of {len(each.finishes)}" for each in (row.race, row.baseline.race)]
        said = f"{this} reaches {goal} in {counts[0]} seeds, and {other} in {counts[1]}"
        said += {"faster": ", and it gets there sooner", "slower": ", and it gets there later"}.get(
            speedup.verdict, ""
        )
    else:
        said = (
            f"{this} is {ratio(speedup.figure)}x as fast as {other} in reaching {goal} "
            f"(95% interval {interval(speedup)}), over {seeds}"
        )
    said += f"{_its_step(row, row.baseline)}."
    if speedup.verdict == "inconclusive":
        said += " That settles nothing."
    return said


def with_its_cure(row: Row, findings: Findings) -> str:
    assert row.speedup and row.baseline
    said = sentence(row, findings)
    if row.verdict != "inconclusive" or row.speedup.low is None or row.speedup.high is None:
        return said
    return f"{said} {unsettled.cure(row.speedup, row, row.baseline, findings)}."


def way_there(row: Row) -> str:
    """Says what one point needs to get there, and how many of its runs did not."""
    assert row.race
    race, seconds = row.race, row.race.median("seconds")
    missed = Counter(row.curves[seed].ending for seed, each in race.finishes.items() if not each.has_reached)
    words = {"finished": "ended", "cut": "ran out of time", "diverged": "diverged"}
    misses = " and ".join(f"{count} {words[ending]}" for ending, count in missed.items())
    misses = f" Of its {len(race.finishes)} runs, {misses} before the target." if missed else ""
    if seconds is None:
        return f"'{row.label}' has no typical time to the target.{misses}"
    needs = [time_span(seconds)]
    needs += [f"{count:,.0f} {name}" for name in ("steps", "samples") if (count := race.median(name))]
    needs += [f"{number(cost)} at your price"] if (cost := costs.to_the_target(row)) else []
    return f"'{row.label}' typically needs {', '.join(needs)}.{misses}"


def remarks(findings: Findings) -> Iterator[str]:
    target = _target(findings)
    if not (timed := [row for row in findings.rows if row.race]):
        return
    first = timed[0]
    assert first.race
    if first.race.window:
        yield f"The measure is the training loss, averaged over {first.race.window:,.0f} samples."
    else:
        better = "higher" if target.higher_is_better else "lower"
        yield f"The measure is the {target.name} that the runs print, and {better} is better."
    if target.value is None:
        yield "The baseline's first run has set the target, by 80% of its time. So that seed does not count."
    startups = {row.label: [each.startup_s for each in row.curves.values()] for row in timed[:8]}
    if all(all(times) for times in startups.values()):
        each = ", ".join(
            f"{time_span(statistics.median(filter(None, times)))} for '{label}'"
            for label, times in startups.items()
        )
        yield f"Time counts evaluation and saving, but not start-up and the first compilation: {each}."
    else:
        yield "Time counts from the launch, so start-up counts."
    yield from first_few(timed, how_far)


def how_far(row: Row) -> str:
    curve = max(row.curves.values(), key=lambda each: (each.end_steps, each.end_s))
    steps = f"{curve.end_steps:,} steps and " if curve.end_steps else ""
    said = f"'{row.label}' was followed for up to {steps}{time_span(curve.end_s)}"
    if curve.ending != "cut":
        return f"{said}, to its end." if curve.ending == "finished" else f"{said}, until it diverged."
    total = row.point.ours("total_steps") or curve.total_steps
    said += f", which is {curve.end_steps / total:.0%} of its schedule" if total else ", and not to its end"
    if curve.stopped_by:
        return f"{said}. It was stopped there, since {curve.stopped_by}."
    further = (
        ""
        if row.point.steps and not row.point.has_auto_steps
        else f" `--length {duration(4 * curve.end_s)}` looks further."
    )
    return f"{said}. A learning rate that decays sooner looks better this early.{further}"


def _cheapest(rows: list[Row]) -> list[str]:
    priced = {row: cost for row in rows if (cost := costs.to_the_target(row))}
    if len(priced) < 2:
        return []
    best, second, *_ = sorted(priced, key=priced.__getitem__)
    return [
        f"The cheapest way there is '{best.label}', at {number(priced[best])}, against "
        f"{number(priced[second])} for '{second.label}'. These are medians, without an interval."
    ]


def _goal(row: Row, findings: Findings) -> str:
    assert row.race
    target = _target(findings)
    whose = "the baseline's" if target.value is None else "the target"
    return f"{whose} {target.name} of {row.race.level:g}"


def _target(findings: Findings) -> Target:
    assert findings.experiment.target
    return findings.experiment.target


def _its_step(row: Row, baseline: Row) -> str:
    if not (row.whole_step_ms and baseline.whole_step_ms):
        return ""
    factor = row.whole_step_ms / baseline.whole_step_ms
    if 1 / _SAME_STEP < factor < _SAME_STEP:
        return "; its step takes about as long"
    return f"; its step is {ratio(1 / factor)}x as fast"
