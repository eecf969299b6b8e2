"""Gives each point of a race its times to the target. Choosing the next round needs them too."""

from stepbench.analysis.judgement.steps import raise_objections, settle
from stepbench.analysis.race import crossing, objections
from stepbench.analysis.race.results import RaceResult
from stepbench.analysis.row import Objection, Row, groups
from stepbench.records import Experiment, Target


def ready_to_compare(rows: list[Row], experiment: Experiment) -> list[Row]:
    """Sets `objection` on rows that can get no verdict, and in a race `race` on the others."""
    return _time_the_race(rows, experiment.target) if experiment.target else raise_objections(rows)


def _time_the_race(rows: list[Row], target: Target) -> list[Row]:
    for group in groups(rows):
        if not (ran := [row for row in group if row.status == "ok" and row.curves]):
            continue
        baseline, first = ran[0], next(iter(ran[0].curves.values()))
        assert baseline.point.race_setup
        is_printed = bool(baseline.point.race_setup.metric)
        firsts = [next(iter(row.curves.values())) for row in ran]
        if not first.values or (target.value is None and first.ending == "diverged"):
            why = f"the first run of '{baseline.label}' diverged; put a sound point first"
            for row in ran:
                settle(row, objection=Objection(why))
            continue
        if (level := target.value) is None:
            wide = 0 if is_printed else crossing.window_of(first, firsts)
            level = crossing.default_level(first, wide, target.higher_is_better)
        window = 0 if is_printed else crossing.window_of(first, firsts, level)
        for row in ran:
            _time(row, baseline, target, level, window)
    return rows


def _time(row: Row, baseline: Row, target: Target, level: float, window: float) -> None:
    finishes = {
        seed: crossing.finish_of(curve, window, level, target.higher_is_better)
        for seed, curve in row.curves.items()
    }
    curves = list(row.curves.values())
    reasons = list(objections.to_its_own(curves))
    reasons += objections.to_its_schedule(curves[0], next(iter(baseline.curves.values())), baseline.label)
    if window and row is not baseline:
        reasons += objections.to_its_loss(curves, list(baseline.curves.values()), baseline.label)
    if any(
        each.has_reached and (not each.seconds or (window and (each.samples or 0) <= window))
        for each in finishes.values()
    ):
        reasons.append(f"its {target.name} is at {level:g} from the start; give a harder `target`")
    if reasons:
        settle(row, objection=Objection(reasons[0]))
        return
    if target.value is None:  # The run that has set the target would be sure to reach it.
        finishes.pop(next(iter(baseline.curves)), None)
    settle(row, race=RaceResult(level, window, finishes))
