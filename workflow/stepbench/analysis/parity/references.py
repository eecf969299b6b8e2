"""Decides what each point of an experiment is checked against, and why some are checked against nothing."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from stepbench.analysis.parity.comparing import ANCHORED, Excuse, Waiting, compare, worst
from stepbench.analysis.parity.stored import Probed
from stepbench.analysis.parity.verdict import why_splits_differ
from stepbench.analysis.row import Row
from stepbench.analysis.statuses import what_happened
from stepbench.passes import of
from stepbench.passes.parity import ParityPass, Trailing, Twin
from stepbench.records import Experiment, Job, Parity, Plan, Values

Changes = set[tuple[str, str]]
"""Holds settings as pairs of a name and a value."""


_WITHOUT = {
    Twin.kind: ", so parity has fixed limits",
    Trailing.kind: ", so its averages, later rates and data were not checked",
}


class _Check(NamedTuple):
    against: Row | None
    """The row itself stands for its work under the baseline's switches."""
    parity: Parity | None
    """None while a pass has yet to run."""


@dataclass
class Checked:
    """Says what became of one row's parity."""

    parity: Parity | None = None
    against: Row | None = None
    awaited: list[Job] = field(default_factory=list)
    """Lists the passes that must run before it is known."""
    spared: list[str] = field(default_factory=list)
    """Names the anchored passes that its checks did not need."""
    changes: Changes = field(default_factory=set)
    """Lists the switches that the check is about."""
    notes: list[str] = field(default_factory=list)

    @property
    def is_wrong(self) -> bool:
        return self.parity is not None and self.parity.is_wrong


def check(
    plan: Plan, experiment: Experiment, rows: list[Row], baselines: dict[Row, Row]
) -> dict[Row, Checked]:
    """Checks the rows that have a baseline, which is the row itself for one that is the baseline."""
    checker = _Checker(plan, experiment, rows, baselines)
    for row in rows:
        if row in baselines:
            checker.judge(row, baselines[row])
    return {row: checker.found[row] for row in baselines}


def changes(settings: Values, other: Values) -> Changes:
    return {
        (name, repr(value)) for name, value in settings.items() if name not in other or other[name] != value
    }


class _Checker:
    def __init__(
        self, plan: Plan, experiment: Experiment, rows: list[Row], baselines: dict[Row, Row]
    ) -> None:
        self.found = {row: Checked(row.parity) for row in rows}
        self._plan, self._baselines = plan, baselines
        self._probed = {row: probed for row in rows if (probed := Probed.of(row, plan))}
        self._alike: dict[tuple[int, str], list[Row]] = {}
        self._whole: dict[str, list[Row]] = {}
        for row in self._probed:
            self._alike.setdefault((row.member.group, row.member.maths), []).append(row)
            if row in baselines and row.member.whole_batch:
                self._whole.setdefault(row.member.whole_batch, []).append(row)
        by_point = {row.point.id: row for row in rows}
        self._below = {
            by_point[pair.with_it]: by_point[pair.without_it]
            for pair in experiment.pairs
            if pair.kind == "rung"
        }

    def judge(self, row: Row, baseline: Row) -> None:
        found = self.found[row]
        if row not in self._probed:
            if row is not baseline and not row.parity:
                found.parity = Parity("not checked", _why_unprobed(row))
            return
        checks = self._with_split(row, baseline, self._of_switches(row, baseline))
        below = self._below.get(row)
        is_new = all(each.against is not below for each in checks)
        if (
            below
            and is_new
            and below in self._baselines
            and below in self._with_the_same_work(row)
            and not self.found[below].is_wrong
        ):
            checks.append(self._against(row, below, f"against the rung before, '{below.label}', "))
        if not checks and row is not baseline:
            work = sorted({name for name, _ in changes(row.point.settings, baseline.point.settings)})
            hint = "; `roles` can make a setting a `switch`" if row.point.argv else ""
            checks = [_unchecked(f"it changes the work itself, in {', '.join(work)}{hint}")]

        if ended := [each.parity for each in checks if each.parity]:
            parity = worst(ended)
            if not found.awaited or parity.is_wrong:
                found.parity, found.against = parity, next(c.against for c in checks if c.parity is parity)
        if not found.is_wrong:
            found.notes += _failed_passes(row)

    def _with_the_same_work(self, row: Row) -> list[Row]:
        """Gives the points of its group that do the same work, itself among them."""
        return self._alike[row.member.group, row.member.maths]

    def _of_switches(self, row: Row, baseline: Row) -> list[_Check]:
        alike = self._with_the_same_work(row)
        plain = [each for each in alike if each.member.switches == baseline.member.switches]
        if reference := next((each for each in plain if each in self._baselines), None):
            self.found[row].changes = changes(row.point.settings, reference.point.settings)
            return [] if reference is row else [self._against(row, reference)]

        stand_in = next(filter(None, (Probed.of(each, self._plan, stand_in=True) for each in alike)), None)
        if stand_in and not stand_in.failure():
            self.found[row].changes = changes(row.point.settings, stand_in.settings)
            return [_Check(row, self._compare(row, stand_in))]
        why = "has no parity pass"
        if stand_in and (failed := stand_in.failure()):
            why = f"{what_happened(failed.status)}: {failed.reason}"
        elif plain:
            why = what_happened(plain[0].status)
        first = next(each for each in alike if each in self._baselines)
        self.found[row].changes = changes(row.point.settings, first.point.settings)
        among_them = [] if first is row else [self._against(row, first)]
        return [_unverified(f"its work under the baseline's switches {why}"), *among_them]

    def _with_split(self, row: Row, baseline: Row, checks: list[_Check]) -> list[_Check]:
        """Adds a check against the first point of equal global batch; across groups, only for baselines."""
        others = self._whole.get(row.member.whole_batch, [])
        others = [each for each in others if row is baseline or self._baselines[each] is baseline]
        first = min(others, key=lambda each: each.member.switches != baseline.member.switches, default=row)
        if first.member.maths == row.member.maths or self.found[first].is_wrong:
            return checks
        what = f"it splits the global batch of '{first.label}' another way"
        found = self._compare(row, self._probed[first], why_splits_differ)
        if found and found.state == "fail":
            hint = "a mean of means over unequal counts would do that"
            found = replace(found, detail=f"{what}, and {found.detail}; {hint}")
        elif found and found.state != "pass":
            if not checks:
                return [_unverified(f"{what}, but {found.detail}")]
            self.found[row].notes.append(f"not checked: {what}, but {found.detail}")
            return checks
        if first.member.switches == baseline.member.switches:  # so it answers for the switches too
            checks = [each for each in checks if each.against]
        split = _Check(first, found)
        return [split, *checks] if found and found.state == "pass" else [*checks, split]

    def _compare(self, row: Row, reference: Probed, excuse: Excuse | None = None) -> Parity | None:
        found = compare(own := self._probed[row], reference, excuse)
        if isinstance(found, Waiting):
            self.found[row].awaited += found.jobs
            return None
        if found.is_as_it_runs:
            # A later sweep may need a baseline's. A script's would cost two more launches, of minutes each.
            sides = [own, reference] if row.program.starts_own_ranks else [own]
            self.found[row].spared += (job.id for each in sides for job in each.left(*ANCHORED))
        return found

    def _against(self, row: Row, other: Row, opening: str = "") -> _Check:
        found = self._compare(row, self._probed[other])
        return _Check(other, found and replace(found, detail=opening + found.detail))


def _unchecked(why: str) -> _Check:
    return _Check(None, Parity("not checked", why))


def _unverified(why: str) -> _Check:
    return _Check(None, Parity("not checked", why, is_unverified=True))


def _why_unprobed(row: Row) -> str:
    if not row.program.has_worker:
        return "stepbench cannot see the gradients and updates of a `command`"
    return "no parity pass was planned for it, as with `parity: false`"


def _failed_passes(row: Row) -> Iterator[str]:
    for job, attempt in row.passes:
        if isinstance(kind := of(job), ParityPass) and attempt.result.status != "ok" and not job.stand_in:
            outcome = _WITHOUT.get(job.kind, "") + (
                "" if job.kind == Twin.kind else f": {attempt.result.reason}"
            )
            yield f"its {kind.title(job)} {what_happened(attempt.result.status)}{outcome}"
