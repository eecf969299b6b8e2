"""Stores findings, so that plots, the report and the gate all rest on the judgement that the tables show."""

from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from stepbench.analysis.findings import Findings, Gain
from stepbench.analysis.judgement.steps import settle
from stepbench.analysis.race.results import RaceResult
from stepbench.analysis.row import Note, Objection, Row, row_of
from stepbench.analysis.search.history import History, Setup
from stepbench.analysis.search.policy import SearchDecision
from stepbench.analysis.search.state import SearchState, setups_by_cell, space_of
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.stored_results import StoredResults
from stepbench.readers.categories import Categories
from stepbench.records import Damaged, Evidence, Experiment, Pair, Parity, Peaks, write_whole

Place = tuple[int, int]
"""Stands for a row, by the places of its experiment and of its member."""


@dataclass
class _Judged:
    """Has the fields of a `Row` that the judgement sets, but for those that name another row."""

    objection: Objection | None
    parity: Parity | None
    awaits_parity: bool
    speedup: Speedup | None
    evidence: dict[str, Evidence]
    recommended: bool
    race: RaceResult | None
    peaks: Peaks | None
    scaling_efficiency: float | None
    outcome: Literal["winner", "leaner", "ruled out", "tried"] | None
    flaw: str
    typed_notes: tuple[Note, ...]


@dataclass
class _StoredRow:
    place: Place
    runs: list[str]
    """Names the jobs that count."""
    baseline: Place | None
    parity_against: Place | None
    judged: _Judged


@dataclass
class _StoredFindings:
    rows: list[_StoredRow]
    gains: list[tuple[Pair, Place, Place, Speedup | None]]
    searches: list[tuple[dict[Setup, Place], History, SearchDecision]]


def save(findings: list[Findings], stored: StoredResults) -> None:
    places: dict[Row | None, Place] = {}
    for number, each in enumerate(findings):
        of_member = {id(member): place for place, member in enumerate(each.experiment.members)}
        places |= {row: (number, of_member[id(row.member)]) for row in each.rows}

    def stored_row(row: Row) -> _StoredRow:
        judged = _Judged(**{name: getattr(row, name) for name in _Judged.__annotations__})
        runs = [job.id for job, _ in row.runs]
        return _StoredRow(places[row], runs, places.get(row.baseline), places.get(row.parity_against), judged)

    records = [
        _StoredFindings(
            [stored_row(row) for row in each.rows],
            [(gain.pair, places[gain.with_it], places[gain.without_it], gain.speedup) for gain in each.gains],
            [
                ({setup: places[row] for setup, row in state.rows.items()}, state.history, state.decision)
                for state in each.searches
            ],
        )
        for each in findings
    ]
    write_whole(stored.store.findings, msgspec.msgpack.encode(records))


def load(stored: StoredResults) -> list[Findings]:
    """Reads the saved findings. Their runs come from the store, which must not have changed since."""
    try:
        records = msgspec.msgpack.decode(stored.store.findings.read_bytes(), type=list[_StoredFindings])
    except msgspec.DecodeError as error:
        raise Damaged(
            f"{stored.store.findings} is damaged: {error}; delete it, and run the sweep again"
        ) from None
    plan, categories = stored.plan, Categories(stored.plan.categories)
    listed = [each for record in records for each in record.rows]
    rows: dict[Place | None, Row] = {each.place: _row(stored, each, categories) for each in listed}
    for each in listed:
        settle(
            rows[each.place], baseline=rows.get(each.baseline), parity_against=rows.get(each.parity_against)
        )
    return [
        Findings(
            experiment,
            [rows[each.place] for each in record.rows],
            [Gain(pair, rows[one], rows[other], speedup) for pair, one, other, speedup in record.gains],
            plan,
            _searches(experiment, record, rows),
        )
        for experiment, record in zip(plan.experiments, records, strict=True)
    ]


def _row(stored: StoredResults, record: _StoredRow, categories: Categories) -> Row:
    experiment = stored.plan.experiments[record.place[0]]
    row = row_of(stored, experiment, experiment.members[record.place[1]], categories)
    return replace(row, runs=[run for run in row.runs if run[0].id in record.runs], **vars(record.judged))


def _searches(
    experiment: Experiment, record: _StoredFindings, rows: dict[Place | None, Row]
) -> list[SearchState]:
    if not experiment.search:
        return []
    states, cells = [], setups_by_cell(experiment.members)
    for members, (tried, history, decision) in zip(cells, record.searches, strict=True):
        own = {setup: rows[place] for setup, place in tried.items()}
        states.append(
            SearchState(experiment.search, members, own, space_of(experiment, members), history, decision)
        )
    return states
