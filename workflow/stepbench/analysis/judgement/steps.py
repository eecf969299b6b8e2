"""Holds the steps of a judgement that listed points and searches share."""

from collections.abc import Iterable

from stepbench.analysis import attribution, objections, scripts, shortcuts
from stepbench.analysis.judgement import notes
from stepbench.analysis.parity import references
from stepbench.analysis.row import Note, NoteKind, Row, row_of
from stepbench.analysis.stored_results import StoredResults
from stepbench.readers.categories import Categories
from stepbench.readers.figures import worst_parity
from stepbench.records import Experiment, Member, Plan


def settle(row: Row, **found: object) -> None:
    """Sets fields of a frozen row. Rows refer to each other, so they cannot be replaced by copies."""
    for name, value in found.items():
        object.__setattr__(row, name, value)


def add_notes(row: Row, kind: NoteKind, texts: Iterable[str]) -> None:
    settle(row, typed_notes=(*row.typed_notes, *(Note(kind, text) for text in texts)))


def measured_row(
    stored: StoredResults, experiment: Experiment, member: Member, categories: Categories
) -> Row:
    """Gives a row with all that its own runs show, before it is set against any other."""
    row = row_of(stored, experiment, member, categories)
    settle(row, evidence=row.own_evidence, typed_notes=tuple(notes.of_its_runs(row)))
    settle(row, parity=worst_parity(result.parity for result in row.results))
    if (card := stored.result(row.point.card or "")) and card.status == "ok":
        is_its_device = not row.report or (row.report.device == "cpu") == (card.ranks[0].device == "cpu")
        settle(row, peaks=card.ranks[0].peaks if is_its_device else None)
    return row


def raise_objections(rows: list[Row]) -> list[Row]:
    """Marks the rows that ran well and still can get no verdict. Gives the same rows."""
    for row, objection in objections.find(rows).items():
        settle(row, objection=objection)
    return rows


def check_parity(
    plan: Plan, experiment: Experiment, rows: list[Row], baselines: dict[Row, Row]
) -> dict[Row, references.Changes]:
    """Checks parity, and gives the switches each check is about. A passed check may reveal a miscount."""
    checked = references.check(plan, experiment, rows, baselines)
    for row, found in checked.items():
        parity = found.parity
        if found.against is baselines[row]:
            parity = shortcuts.with_the_length_checked(parity, row, baselines[row])
        settle(row, parity=parity, parity_against=found.against, awaits_parity=bool(found.awaited))
        add_notes(row, "parity", found.notes)
        if objection := scripts.miscounted(row, baselines[row]):
            settle(row, objection=objection)
    return {row: found.changes for row, found in checked.items()}


def attribute_evidence(rows: list[Row]) -> None:
    for row, evidence in attribution.attribute(rows).items():
        settle(row, evidence=evidence)


def note_how_it_was_read(row: Row) -> None:
    settle(row, typed_notes=(*row.typed_notes, *notes.of_its_figure(row)))
