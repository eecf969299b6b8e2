"""A plan's stored runs -> one row per point, each judged against its baseline."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from stepbench.analysis import attribution, costs, objections, pairing, readings, scripts
from stepbench.analysis.parity import references
from stepbench.analysis.row import Row, groups, row_of
from stepbench.analysis.scaling import scaling_series
from stepbench.analysis.search.state import SearchState, searches
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.readers.categories import Categories
from stepbench.readers.figures import DRIFTED, worst_parity
from stepbench.records import Experiment, Member, Pair, Plan

SAME_SITTING = timedelta(hours=12)
STANDS_IN = "stands in as the baseline"
UNPAIRED = "it shares too few rounds with the baseline to be paired, so drift may count as a difference"


@dataclass(frozen=True)
class Gain:
    """What one change of a ladder is worth."""

    pair: Pair
    with_it: Row
    without_it: Row
    speedup: Speedup | None


@dataclass
class Findings:
    experiment: Experiment
    rows: list[Row]
    gains: list[Gain]
    plan: Plan = field(repr=False)
    searches: list[SearchState] = field(default_factory=list)

    @property
    def main_rows(self) -> list[Row]:
        """Of a search, those that its conclusions are about."""
        if not self.searches:
            return self.rows
        named = {row for each in self.searches for row in (each.baseline, each.finalist, *each.leaner)}
        return [row for row in self.rows if row in named]


def summarise(progress: StoredResults) -> list[Findings]:
    categories = Categories(progress.plan.categories)
    comparisons = [
        (_of_a_search if experiment.search else _of_listed_points)(progress, experiment, categories)
        for experiment in progress.plan.experiments
    ]
    by_name = {(each.experiment.name, row.label): row for each in comparisons for row in each.rows}
    for row in by_name.values():
        if row.member.against:
            _judge_import(row, by_name[row.member.against])
    return comparisons


def _of_listed_points(progress: StoredResults, experiment: Experiment, categories: Categories) -> Findings:
    rows = [_row(progress, experiment, member, categories) for member in experiment.members]
    for row in objections.examined(rows):
        _annotate(row)
    if experiment.layout != "imports":
        for group in groups(rows):
            _judge(group)
            attribution.attribute(group)
        changes = references.check(progress.plan, experiment, rows)
        scripts.withdraw_miscounted(rows)
        for group in groups([row for row in rows if row.baseline]):
            _recommend(group, changes)
        for series in scaling_series(rows):
            for row in series.rows:
                row.scaling_efficiency = series.efficiency(row)
    by_point = {row.point.id: row for row in rows}
    gains = [_gain(pair, by_point[pair.with_it], by_point[pair.without_it]) for pair in experiment.pairs]
    return Findings(experiment, rows, gains, progress.plan)


def _of_a_search(progress: StoredResults, experiment: Experiment, categories: Categories) -> Findings:
    found = searches(
        progress, experiment, experiment.members, lambda each: _row(progress, experiment, each, categories)
    )
    gains = []
    for state in found:
        for row in state.rows.values():
            _annotate(row)
            row.outcome = "ruled out" if row.flaw else "leaner" if row in state.leaner else "tried"
        if winner := state.winner:
            winner.outcome = "winner"
            winner.notes += _caveats(winner, state.baseline)
            for change, worth in state.decision.worths.items():
                if worth and (rest := state.rows.get(state.decision.finalist - {change})):
                    pair = Pair("left_out", state.label(change), winner.point.id, rest.point.id)
                    gains.append(Gain(pair, winner, rest, worth))
    return Findings(
        experiment, [row for each in found for row in each.in_order()], gains, progress.plan, found
    )


def _annotate(row: Row) -> None:
    row.notes += [f"no verdict: {row.objection.why}"] if row.objection else readings.notes(row)
    row.notes += [*scripts.notes(row), *costs.notes(row)]


def _row(progress: StoredResults, experiment: Experiment, member: Member, categories: Categories) -> Row:
    row = row_of(progress, experiment, member, categories)
    row.parity = worst_parity(result.parity for result in row.results)
    if (card := progress.result(row.point.card or "")) and card.status == "ok":
        is_its_device = not row.report or (row.report.device == "cpu") == (card.ranks[0].device == "cpu")
        row.peaks = card.ranks[0].peaks if is_its_device or not row.point.attachment else None
    for warning, count in Counter(warning for result in row.results for warning in result.warnings).items():
        if warning == DRIFTED and 2 * count < len(row.runs):  # the machine's noise, which the interval holds
            continue
        row.notes.append(
            warning if count == len(row.runs) else f"{warning} ({count} of {len(row.runs)} runs)"
        )
    if row.search and row.search.batch:
        failed = ", ".join(str(batch) for batch in sorted(row.search.trials) if batch > row.search.batch)
        row.notes.append(f"its largest batch is {row.search.batch} per rank; {failed} ran out of memory")
    if row.rounding > row.effort.resolution / 2:
        row.notes.append(
            "its script always printed the same rounded rate, which widens the interval; print more digits"
        )
    row.notes += row.log.notes if row.log else []
    row.notes += [str(row.leak)] * bool(row.leak)
    if shared := sum(bool(run.shared_cache and run.figures and run.figures.compile_s) for run in row.results):
        row.notes.append(f"{shared} of its {len(row.runs)} runs reused what an earlier launch had compiled")
    return row


def _judge(group: list[Row]) -> None:
    sound = [row for row in group if row.can_be_judged]
    if not sound:
        return
    baseline = sound[0]
    if baseline is not group[0]:
        baseline.notes.append(f"{STANDS_IN}, since '{group[0].label}' is {_unfit(group[0])}")
    for row in sound:
        row.baseline = baseline
        if row is not baseline:
            row.speedup = pairing.compare(row, baseline, rivals=len(sound) - 1)
            row.notes += _caveats(row, baseline)


def _recommend(rows: list[Row], changes: dict[Row, references.Changes]) -> None:
    """The first row is the baseline. A switch that failed parity stays in doubt under other work settings."""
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
        if suspects := sorted(name for name, _ in references.changes(row.point.settings, {}) & in_doubt):
            row.notes.append(
                f"never recommended: {', '.join(suspects)} has not passed parity in another point"
            )
        elif row.speedup and row.member.work == baseline.member.work and not row.emulates_fp8:
            trusted[row] = row.speedup
    if not (best := pairing.best(trusted, baseline)):
        return
    best.recommended = True
    if trusted[best].is_fresh:
        best.notes.append(f"picked as the best, and then measured on {trusted[best].rounds} fresh rounds")
    elif best.rounds and pairing.may_be_luck(best, trusted):
        best.notes.append("picked as the best on the rounds that it is reported from, which may flatter it")


def _unfit(row: Row) -> str:
    return "without a verdict" if row.objection else row.status


def _gain(pair: Pair, with_it: Row, without_it: Row) -> Gain:
    sound = with_it.can_be_judged and without_it.can_be_judged
    return Gain(pair, with_it, without_it, _of_pair(with_it, without_it) if sound else None)


def _of_pair(row: Row, other: Row) -> Speedup | None:
    return row.speedup if other is row.baseline else pairing.compare(row, other)


def _judge_import(row: Row, other: Row) -> None:
    if not (row.can_be_judged and other.can_be_judged):
        row.notes += [f"not compared, since '{other.label}' is {_unfit(other)}"] * row.can_be_judged
        return
    row.baseline = other
    if other.point.source and not other.member.against:
        other.baseline = other
    if row.rates and other.rates:
        row.speedup = row.speedup_over(other)
        row.notes.append("a log is one run, and nothing checks that its samples are the same work")
    elif row.step_ms and other.step_ms:
        row.speedup = Speedup(other.step_ms / row.step_ms)
        row.notes.append("its speed-up is in steps per second, and holds only if both steps do the same work")


def is_unpaired(row: Row) -> bool:
    """Though it or its baseline was measured in rounds, and it has an interval."""
    found = row.speedup
    return bool(
        found and found.low and not found.rounds and row.baseline and (row.rounds or row.baseline.rounds)
    )


def _caveats(row: Row, baseline: Row) -> list[str]:
    caveats = list(scripts.caveats(row, baseline))
    if row.member.work != baseline.member.work:
        caveats.append("its model, data, shape or rank count differs from the baseline's")
    if {result.host for result in row.results} != {result.host for result in baseline.results}:
        caveats.append("it was measured on another host than the baseline")
    elif {str(result.hardware.gpus) for result in row.results} != {
        str(result.hardware.gpus) for result in baseline.results
    }:
        caveats.append("it was measured with other GPUs than the baseline")
    if count := pairing.left_out(row, baseline):
        caveats.append(f"an interrupt split {count} of its rounds, which count in the throughputs alone")
    if row.speedup and row.speedup.rounds:
        in_table = (row.samples_per_s or 0) / (baseline.samples_per_s or 1)
        is_apart = abs(in_table / row.speedup.ratio - 1) > row.effort.resolution
        if is_apart and len(baseline.rates) > row.speedup.rounds + count:
            caveats.append(
                "the machine's speed differed in rounds that it did not share with the baseline, "
                "so go by the speed-up and not by the two throughputs"
            )
        return caveats
    caveats += [UNPAIRED] * is_unpaired(row)
    mine, theirs = (
        [datetime.fromisoformat(result.started) for result in each.results] for each in (row, baseline)
    )
    if max(abs(min(mine) - min(theirs)), abs(max(mine) - max(theirs))) > SAME_SITTING:
        caveats.append(
            "it was measured on another day than the baseline; `--config tag=NAME` measures both afresh"
        )
    return caveats
