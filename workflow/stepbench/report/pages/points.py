"""Builds an experiment's tables and pictures of its points."""

import re
from functools import cached_property

from stepbench.analysis.findings import Findings
from stepbench.analysis.row import Row, varying_settings
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.tables import records
from stepbench.analysis.tables.records import Record
from stepbench.report import phrases, unsettled
from stepbench.report.pages import bars, curves, failures, settings
from stepbench.report.pages.table import Cell, Table

_AFTER_THE_RATES = (
    "step_ms",
    "peak_memory_mb",
    "tensor_memory_mb",
    "mfu",
    "mfu_measured",
    "joules_per_sample",
    "cost_per_million_samples",
)
_ERRORS = {
    "parity_loss": "loss",
    "parity_gradients": "gradients",
    "parity_update": "update",
    "parity_worst_error": "worst_gradient",
}
_OVERHEADS = (
    "run_s",
    "run_cost",
    "startup_s",
    "first_step_s",
    "compile_s",
    "checkpoint_s",
    "skipped_updates",
    "power_w",
    "padding_share",
    "data_wait_share",
)
_LONGEST_NOTE = 160


def judged(speedup: Speedup | None, verdict: str | None = None) -> Record:
    """Gives a speed-up's columns, as a page shows them."""
    cure = []
    if speedup and speedup.low and speedup.more_repeats and speedup.verdict == "inconclusive":
        cure.append(unsettled.what_settles(speedup))
    return records.of_speedup(speedup) | {
        "speedup_low": Cell(speedup and speedup.low, phrases.interval(speedup)),
        "verdict": Cell(speedup.verdict if speedup else verdict, notes=cure),
    }


def _named(row: Row) -> Cell:
    """Shows a point by its name for people. A download has the name that the results' tables have."""
    return Cell(row.member.label, row.label)


class Points:
    def __init__(self, findings: Findings, name: str) -> None:
        self._findings, self._rows, self._name = findings, findings.rows, name

    @cached_property
    def failures(self) -> dict[Row, list[failures.Failed]]:
        return {row: found for row in self._rows if (found := failures.of_row(row, self._name))}

    def name_of(self, row: Row) -> str:
        """Gives the name that the files of one point start with."""
        return f"{self._name}-{re.sub('[^A-Za-z0-9]+', '_', row.label)[:80].strip('_')}"

    def intervals(self) -> bars.Bars | None:
        several = len({row.baseline for row in self._rows if row.speedup}) > 1
        return bars.intervals(
            (
                row.label + (f", against {row.baseline.label}" if several else ""),
                row.speedup,
                f"but parity: {row.parity.state}"
                if row.parity and row.is_wrong
                else ("ruled out" if row.flaw else ""),
            )
            for row in self._findings.main_rows
            if row.speedup and row.baseline
        )

    def intervals_of_changes(self) -> bars.Bars | None:
        return bars.intervals(
            (
                each.pair.change + (", added last" if each.pair.kind == "left_out" else ""),
                each.speedup,
                "but a point fails parity" if each.with_it.is_wrong or each.without_it.is_wrong else "",
            )
            for each in self._findings.gains
            if each.speedup
        )

    def curves(self) -> curves.Curves | None:
        rows = sorted(self._rows, key=lambda row: not row.recommended)
        return curves.parting(
            (row.label, row.parity_reference or "", row.parity) for row in rows if row.parity
        )

    def verdicts(self) -> Table:
        units = dict.fromkeys(
            f"{unit}_per_s"
            for row in self._rows
            for each in row.figures[:1]
            for unit in each.rates
            if not unit.startswith("padded_")
        )
        several = len({row.baseline for row in self._rows if row.speedup}) > 1
        shown = ["point"]
        if any(row.status != "ok" for row in self._rows):
            shown.append("status")
        shown += ["verdict", "search", "parity"]
        if several:
            shown.append("baseline")
        shown += ["speedup", "speedup_low"]
        if self._findings.experiment.target:
            shown += ["time_to_target_s", "steps_to_target", "samples_to_target", "cost_to_target"]
        shown += ["samples_per_s", *units, *_AFTER_THE_RATES]
        if any(row.rates for row in self._rows):
            shown.append("runs")
        lines = [
            self._summaries[row] | own | self._judgement(row)
            for row, own in zip(self._rows, records.settings(self._rows), strict=True)
        ]
        return Table(
            self._name,
            "summary",
            lines,
            shown,
            first=12 if self._findings.searches else None,
        )

    def changes(self) -> Table:
        lines = [
            records.of_gain(each)
            | judged(each.speedup)
            | {"kind": Cell(each.pair.kind, "in order" if each.pair.kind == "rung" else "last")}
            for each in self._findings.gains
        ]
        return Table(
            f"{self._name}-ladder",
            "ladder",
            lines,
            ["change", "kind", "against", "verdict", "speedup", "speedup_low"],
        )

    def parity(self) -> Table:
        lines = []
        for row in self._findings.main_rows + [
            row for row in self._rows if row.is_wrong and row not in self._findings.main_rows
        ]:
            if found := row.parity:
                errors = {
                    name: Cell(
                        found.errors.get(key), "not finite" if found.errors.get(key, 0) is None else ""
                    )
                    for name, key in _ERRORS.items()
                }
                own = self._some(
                    row, "parity_against", "parity", "parity_step", *errors, "parity_worst_tensor"
                )
                lines.append(
                    own | errors | {"parity": Cell(found.state, notes=[found.detail]), "reason": found.detail}
                )
        shown = [
            "point",
            "parity_against",
            "parity",
            "parity_loss",
            "parity_gradients",
            "parity_update",
            "parity_worst_tensor",
            "parity_worst_error",
        ]
        return Table(f"{self._name}-parity", "summary", lines, shown)

    def evidence(self) -> Table:
        """Tabulates what was seen of each switch. What sets a point apart comes first."""
        lines: dict[bool, list[Record]] = {True: [], False: []}
        for row in self._rows:
            for name, seen in row.evidence.items():
                is_telling = name in row.changes_seen or seen.state == "no_effect"
                lines[is_telling].append(
                    {"point": _named(row), "switch": name, "state": seen.state, "seen": seen.seen}
                )
        first = min(12, len(lines[True]) or 4)
        return Table(f"{self._name}-evidence", "evidence", lines[True] + lines[False], first=first)

    def metrics(self) -> Table:
        return Table(
            f"{self._name}-metrics",
            "summary",
            [self._some(row, *row.metrics) for row in self._rows if row.metrics],
        )

    def notes(self) -> dict[Row, list[str]]:
        """Gives what a reader must know of each point, for those that have any such thing."""
        found = {row: [*row.notes, *phrases.beyond_overlap(row)] for row in self._findings.main_rows}
        return {row: notes for row, notes in found.items() if notes}

    def overheads(self) -> Table:
        lines = [
            self._some(row, *_OVERHEADS)
            for row in self._rows
            if any(self._summaries[row][name] is not None for name in _OVERHEADS)
        ]
        return Table(f"{self._name}-overheads", "summary", lines)

    def settings(self) -> Table:
        """Tabulates the settings that vary. The table is empty where none does."""
        lines = [
            {"point": _named(row)} | own
            for row, own in zip(self._rows, records.settings(self._rows), strict=True)
            if own
        ]
        meanings = {}
        for name in varying_settings(own_rows := [row for row in self._rows if not row.point.source]):
            row = next(row for row in own_rows if name in row.point.settings)
            meanings[f"set.{name}"] = settings.meaning(name, row)
        return Table(f"{self._name}-settings", "summary", lines, meanings=meanings)

    def runs(self) -> Table:
        lines = [
            {"point": _named(row)} | line | {"command": " ".join(result.command)}
            for row in self._rows
            for line, result in zip(records.runs(row), row.results, strict=True)
        ]
        return Table(
            f"{self._name}-runs",
            "runs",
            lines,
            ["point", "repeat", "status", "samples_per_s", "time_to_target_s", "ending", "command"],
            first=12,
        )

    @cached_property
    def _summaries(self) -> dict[Row, Record]:
        found = {row: {"point": _named(row)} | next(records.summary(row)) for row in self._rows}
        for row, record in found.items():
            if row.baseline:
                record["baseline"] = _named(row.baseline)
            record["parity_against"] = Cell(record["parity_against"], row.parity_reference or "")
        return found

    def _some(self, row: Row, *names: str) -> Record:
        return {name: self._summaries[row][name] for name in ("point", *names)}

    def _judgement(self, row: Row) -> Record:
        notes = [row.flaw or row.reason, str(row.leak or "")] + [
            f"{name}, {seen.state.replace('_', ' ')}: {seen.seen}"
            for name, seen in row.changes_seen.items()
            if seen.state != "acted" and not row.flaw
        ]
        label = _named(row)._replace(
            notes=[
                note[:_LONGEST_NOTE] + ("…" if len(note) > _LONGEST_NOTE else "") for note in notes if note
            ],
            tag=("recommended" if row.recommended else ""),
            link=self.failures[row][0].anchor if row in self.failures else "",
        )
        return (
            {"point": label}
            | judged(row.speedup, row.verdict)
            | ({"speedup": 1.0} if row.baseline is row else {})
        )
