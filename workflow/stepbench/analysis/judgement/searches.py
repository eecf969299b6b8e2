"""Judges a search. Choosing its next round needs the same judgement, so `measure` calls this too."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

from stepbench import passes
from stepbench.analysis import losses, pairing, units
from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.judgement import notes, steps
from stepbench.analysis.judgement.steps import add_notes, settle
from stepbench.analysis.parity import references
from stepbench.analysis.row import Note, Row
from stepbench.analysis.search.history import BASELINE, History, SearchSpace, Setup, Trial
from stepbench.analysis.search.policy import decision
from stepbench.analysis.search.state import SearchState, parity_jobs, setups_by_cell, space_of
from stepbench.analysis.statistics import ALPHA_OF_A_LOOK, LOOKS, Speedup, TestConfig, paired
from stepbench.analysis.stored_results import StoredResults, seconds_of
from stepbench.readers.categories import Categories
from stepbench.readers.figures import worst_parity
from stepbench.records import Experiment, Job, Member, Pair, Parity, Search


def judge_search(stored: StoredResults, experiment: Experiment, categories: Categories) -> Findings:
    states, gains = search_states(stored, experiment, experiment.members, categories), []
    for state in states:
        for row in state.rows.values():
            steps.note_how_it_was_read(row)
            settle(row, outcome=_outcome(row, state))
        if winner := state.winner:
            add_notes(winner, "caveat", notes.caveats(winner, state.baseline))
            for change, worth in state.decision.worths.items():
                if worth and (rest := state.rows.get(state.decision.finalist - {change})):
                    pair = Pair("left_out", state.label(change), winner.point.id, rest.point.id)
                    gains.append(Gain(pair, winner, rest, worth))
    return Findings(
        experiment, [row for each in states for row in each.in_order()], gains, stored.plan, states
    )


def search_states(
    stored: StoredResults, experiment: Experiment, members: list[Member], categories: Categories
) -> list[SearchState]:
    return [_state(stored, experiment, cell, categories) for cell in setups_by_cell(members)]


def awaited_parity_jobs(
    stored: StoredResults, experiment: Experiment, baseline: Row, rows: list[Row]
) -> list[Job]:
    """Lists the passes that must run next for these rows to be checked against the baseline."""
    checks = (
        references.check(stored.plan, experiment, [baseline, row], {baseline: baseline, row: baseline})[row]
        for row in rows
    )
    return [job for each in checks for job in each.awaited]


def _state(
    stored: StoredResults, experiment: Experiment, members: dict[Setup, Member], categories: Categories
) -> SearchState:
    search, space, begun = experiment.search, space_of(experiment, members), stored.begun()
    assert search
    made = {
        setup: _forgiving(steps.measured_row(stored, experiment, member, categories))
        for setup, member in members.items()
        if member.point in begun or not setup
    }
    rows = {setup: row for setup, row in made.items() if not setup or _is_tried(row, search)}
    steps.raise_objections(list(rows.values()))
    unit = units.of_all(rows.values())
    history = History([trial for setup, row in rows.items() for trial in _trials(setup, row, search, unit)])
    for setup, row in rows.items():
        history.rounding[setup], history.doubt[setup] = row.rounding, pairing.doubt(row, rows[BASELINE])
    _add_speedups(rows, history, space)
    for setup, row in rows.items():
        if row.runs and (why := _flaw(row)):
            history.failed.add(setup)
            settle(row, flaw=why)
        elif row.compared_memory_mb:
            history.memory_mb[setup] = row.compared_memory_mb
    _check_parity(stored, experiment, rows, history)
    state = SearchState(search, members, rows, space, history, decision(space, history))
    if state.finalist:  # Only its fresh rounds give an unbiased figure.
        settle(state.finalist, speedup=state.decision.speedup, recommended=state.decision.has_won)
    return state


def _outcome(row: Row, state: SearchState) -> str:
    if row is state.winner:
        return "winner"
    return "ruled out" if row.flaw else "leaner" if row in state.leaner else "tried"


def _forgiving(row: Row) -> Row:
    """Leaves out a single crash, which may be the machine's, unless it is the only run and was exploring."""
    crashes = [run for run in row.runs if run[1].result.status == "crashed"]
    if len(crashes) != 1 or not (round := crashes[0][1].result.round):
        return row
    if len(row.runs) == 1 and round.stage == "explore":
        return row
    note = Note("crash", f"one of its runs crashed, and is left out: {crashes[0][1].result.reason}")
    row = replace(
        row, runs=[run for run in row.runs if run is not crashes[0]], typed_notes=(*row.typed_notes, note)
    )
    settle(row, evidence=row.own_evidence, parity=worst_parity(result.parity for result in row.results))
    return row


def _is_tried(row: Row, search: Search) -> bool:
    """Says whether this search has tried the point. A run that never started has no round, and counts."""
    return any(run.round.search_id == search.id if run.round else run.status != "ok" for run in row.results)


def _trials(setup: Setup, row: Row, search: Search, unit: str) -> Iterator[Trial]:
    before = (last.result for job, last in row.passes if passes.of(job).rule in (None, "prepare"))
    extra_s = sum(map(seconds_of, before))
    for result in row.results:
        if (round := result.round) and round.stage and round.search_id == search.id:
            figures = row.figures_of(result) if result.status == "ok" else None
            rate = figures.rate(unit) if figures else None
            yield Trial(setup, round.id, round.stage, rate, seconds_of(result) + extra_s, round.is_split)
            extra_s = 0


def _add_speedups(rows: dict[Setup, Row], history: History, space: SearchSpace) -> None:
    if not (baseline := rows[BASELINE]).can_be_judged:
        return
    sound = {setup: row for setup, row in rows.items() if row.can_be_judged}
    for setup, row in sound.items():
        settle(row, baseline=baseline)
        ratios = history.ratios(setup, BASELINE, "explore", "weigh", "confirm") if setup else []
        rounding, doubt = row.rounding + baseline.rounding, history.doubt[setup]
        test = TestConfig(space.resolution, ALPHA_OF_A_LOOK, len(sound), rounding, doubt)
        if len(ratios) >= LOOKS[0]:
            settle(row, speedup=paired(ratios, test))
        elif ratios:
            settle(row, speedup=Speedup(statistics.geometric_mean(ratios), rounds=len(ratios)))
    steps.attribute_evidence(list(sound.values()))


def _flaw(row: Row) -> str:
    if row.status != "ok":
        return f"{row.status}: {row.reason}"
    if row.objection:
        return f"it gets no verdict: {row.objection.why}"
    if row.parity and row.is_wrong:
        return f"parity: {row.parity.state}: {row.parity.detail}"
    if row.parity and row.parity.is_unverified:
        return f"its mathematics is unverified: {row.parity.detail}"
    if row.baseline and (worse := losses.clearly_worse(row, row.baseline)):
        return worse
    if row.adds_a_leak:
        return str(row.leak)
    # A workload's own switch may act outside torch, which only its timings can show.
    idle = (
        f"no_effect: {name}: {seen.seen}"
        for name, seen in row.changes_seen.items()
        if seen.state == "nothing_to_act_on" or (seen.state == "no_effect" and name in row.program.switches())
    )
    return next(idle, "")


def _check_parity(
    stored: StoredResults, experiment: Experiment, rows: dict[Setup, Row], history: History
) -> None:
    """Checks the finalists' parity. That comes late, so a miscount takes back a speed-up already set."""
    baseline = rows[BASELINE]
    for setup, row in rows.items():
        ended = [stored.result(job.id) for job in parity_jobs(stored, row.member)]
        history.parity_s += sum(seconds_of(result) for result in ended if result)
        if not setup or not row.baseline or setup in history.failed:
            continue
        if (ended and not any(ended)) or awaited_parity_jobs(stored, experiment, baseline, [row]):
            settle(row, parity=row.parity or Parity("not checked", "a search checks only its finalists"))
            continue
        steps.check_parity(stored.plan, experiment, [baseline, row], {baseline: baseline, row: baseline})
        if row.objection:
            settle(row, baseline=None, speedup=None)
        settle(row, flaw=_flaw(row))
        history.parity[setup] = not row.flaw
