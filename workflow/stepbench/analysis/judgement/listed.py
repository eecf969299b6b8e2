"""Judges an experiment whose points are listed in the config, as a matrix, a ladder or variants."""

from stepbench.analysis import losses, pairing
from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.judgement import notes, steps
from stepbench.analysis.judgement.races import ready_to_compare
from stepbench.analysis.judgement.steps import add_notes, settle
from stepbench.analysis.parity import references
from stepbench.analysis.row import Row, groups
from stepbench.analysis.scaling import scaling_series
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.readers.categories import Categories
from stepbench.records import Experiment, Pair


def judge_listed_points(stored: StoredResults, experiment: Experiment, categories: Categories) -> Findings:
    """Gives an experiment's findings. Each step uses what earlier ones found, and changes none of it."""
    rows = [steps.measured_row(stored, experiment, member, categories) for member in experiment.members]
    ready_to_compare(rows, experiment)
    baselines = {} if experiment.layout == "imports" else baselines_of(rows)
    changes = steps.check_parity(stored.plan, experiment, rows, baselines)
    for row in rows:
        steps.note_how_it_was_read(row)
    for group in groups(rows):
        if compared := [row for row in group if row in baselines and row.can_be_judged]:
            _add_speedups(compared, group[0])
            _recommend(compared, changes)
        steps.attribute_evidence(group)
    for series in scaling_series(rows):
        for row in series.rows:
            settle(row, scaling_efficiency=series.efficiency(row))
    by_point = {row.point.id: row for row in rows}
    gains = [_gain(pair, by_point[pair.with_it], by_point[pair.without_it]) for pair in experiment.pairs]
    return Findings(experiment, rows, gains, stored.plan)


def baselines_of(rows: list[Row]) -> dict[Row, Row]:
    """Gives each point that can be judged the first such point of its group."""
    sound = ([row for row in group if row.can_be_judged] for group in groups(rows))
    return {row: group[0] for group in sound for row in group}


def _add_speedups(rows: list[Row], first_listed: Row) -> None:
    baseline, *others = rows
    settle(baseline, baseline=baseline)
    if baseline is not first_listed:
        why = f"'{first_listed.label}' {notes.why_unfit(first_listed)}"
        add_notes(baseline, "stands_in", [f"stands in as the baseline, since {why}"])
    for row in others:
        settle(row, baseline=baseline, speedup=pairing.compare(row, baseline, rivals=len(others)))
        add_notes(row, "caveat", notes.caveats(row, baseline))


def _recommend(rows: list[Row], changes: dict[Row, references.Changes]) -> None:
    """Recommends the best point that can be trusted. The first row is the baseline.

    A switch that failed parity stays in doubt under other work settings.
    """
    baseline, doubted, cleared = rows[0], references.Changes(), references.Changes()
    for row in rows:
        if row.is_wrong or row.awaits_parity:
            doubted |= changes.get(row, set())
        elif row.parity and row.parity.state == "pass":
            cleared |= changes.get(row, set())
    in_doubt = doubted - cleared
    trusted: dict[Row, Speedup] = {}
    for row in rows:
        if row.is_wrong or row.awaits_parity:
            continue
        if not row.race and (worse := losses.clearly_worse(row, baseline)):
            add_notes(row, "learning", [f"never recommended: {worse}"])
        elif suspects := sorted(name for name, _ in references.changes(row.point.settings, {}) & in_doubt):
            why = f"{', '.join(suspects)} has not passed parity in another point"
            add_notes(row, "doubted_switch", [f"never recommended: {why}"])
        elif row.is_only_a_proof or row.adds_a_leak or (row.parity and row.parity.is_unverified):
            continue
        elif row.speedup and row.member.work == baseline.member.work:
            trusted[row] = row.speedup
    if not (best := pairing.best(trusted, baseline)):
        return
    settle(best, recommended=True)
    if trusted[best].is_fresh:
        note = f"picked as the best, and then measured on {trusted[best].rounds} fresh rounds"
        add_notes(best, "selection", [note])
    elif best.rounds and pairing.may_be_luck(best, trusted):
        note = "picked as the best on the rounds that it is reported from, which may flatter it"
        add_notes(best, "selection", [note])


def _gain(pair: Pair, with_it: Row, without_it: Row) -> Gain:
    sound = with_it.can_be_judged and without_it.can_be_judged
    return Gain(pair, with_it, without_it, _of_pair(with_it, without_it) if sound else None)


def _of_pair(row: Row, other: Row) -> Speedup | None:
    return row.speedup if other is row.baseline else pairing.compare(row, other)
