"""Compares two sweeps point by point: did anything get slower, compute something else, or stop working?"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from stepbench import records
from stepbench.analysis import pairing
from stepbench.analysis.judgement import judge
from stepbench.analysis.machines import merged_facts
from stepbench.analysis.parity import across
from stepbench.analysis.row import Row
from stepbench.analysis.statistics import Speedup
from stepbench.analysis.statuses import what_happened
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.index import DependencyIndex
from stepbench.errors import InputError
from stepbench.programs.matching import PLACE, key
from stepbench.records import Parity, Plan
from stepbench.records.answer import Choice, ExitStatus
from stepbench.store import Store, results_folder

SAME_RUNS = "both sides hold the same stored runs; `--config tag=NAME` measures afresh"


@dataclass(frozen=True)
class Sweep:
    path: Path
    plan: Plan
    names: dict[Row, str]
    """Holds each point once, under its first name."""
    keys: dict[str, str]
    """Gives what each point is matched by, from its id."""
    damaged: list[str]
    dependencies: DependencyIndex

    @classmethod
    def open(cls, path: Path) -> "Sweep":
        """Opens the latest plan of a results folder, or one of the plans in it."""
        if not path.exists():
            raise InputError(f"there is no {path}; name a results folder, or a plan in its sweeps/")
        if path.is_dir():
            inside = (path / name for name in (results_folder.USUAL, results_folder.SPARE))
            store = Store(next(filter(results_folder.is_ours, inside), path))
            plan = store.latest_plan()
        else:
            store, plan = Store(path.absolute().parent.parent), records.load(path, Plan)
        for race in (each for each in plan.experiments if each.target):
            raise InputError(f"'{race.name}' in {path} is a race, and `compare` goes by the speed of steps")
        first: dict[str, tuple[Row, str]] = {}
        stored = StoredResults.read(plan, store).for_people()
        for comparison in judge(stored):
            for row in comparison.rows:
                if not row.point.source:
                    first.setdefault(row.point.id, (row, f"{comparison.experiment.name} / {row.label}"))
        keys = {point: key(plan, plan.points[point]) for point in first}
        damaged = [each.why for each in stored.damaged.values()]
        return cls(
            path,
            stored.plan,
            dict(first.values()),
            keys,
            damaged,
            DependencyIndex(store, Path(plan.folder)),
        )

    def facts(self, rows: list[Row]) -> dict[str, str]:
        found = merged_facts([result for row in rows for result in row.results])
        datasets = {
            features.dataset: features.id
            for row in rows
            if (features := self.plan.features.get(row.point.features or ""))
        }
        return (
            found
            | {f"dataset {name}": content for name, content in datasets.items()}
            | {f"file {name}": digest[:12] for row in rows for name, digest in row.point.contents.items()}
            | {"tag": self.plan.tag}
        )

    def files(self, rows: list[Row]) -> dict[str, str]:
        """Gives the files that the runs read, each with the state that it had then."""
        return {
            f"file {name}": state
            for row in rows
            for name, state in self.dependencies.read_by(row.point).items()
        }


@dataclass
class Match:
    name: str
    old: Row
    new: Row
    finding: Literal["regression", "holds", "undecided", "unjudged", "not_ok"] = "holds"
    speedup: Speedup | None = None
    maths: Parity | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def choice(self) -> Choice:
        if self.finding == "regression":
            return "reject"
        return "keep" if self.finding == "holds" else "undecided"


@dataclass(frozen=True)
class Regressions:
    old: Sweep
    new: Sweep
    tolerance: float
    matches: list[Match]

    def changes(self) -> dict[str, tuple[str, str]]:
        """Gives what changed in the environment of the matched points, with the old and the new value."""
        old = self.old.facts([match.old for match in self.matches])
        new = self.new.facts([match.new for match in self.matches])
        pairs = {name: (old.get(name) or "none", new.get(name) or "none") for name in old | new}
        before = self.old.files([match.old for match in self.matches])
        after = self.new.files([match.new for match in self.matches])
        # Files are compared only if both sides recorded some. Those that only one side read come last.
        names = sorted(
            before | after if before and after else {},
            key=lambda name: (name not in before or name not in after, name),
        )
        files = {name: (before.get(name, "not read"), after.get(name, "not read")) for name in names}
        pairs = {name: pair for name, pair in files.items() if {*pair} != {"missing", "not read"}} | pairs
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def unmatched(self, sweep: Sweep) -> list[str]:
        matched = {row for match in self.matches for row in (match.old, match.new)}
        return [name for row, name in sweep.names.items() if row not in matched]

    def outcome(self) -> tuple[ExitStatus, str]:
        """Gives the exit status, and a sentence that explains it."""
        found = Counter(match.finding for match in self.matches)
        maths = Counter(match.maths.state for match in self.matches if match.maths)
        of_all = f"of {len(self.matches)} matched point{'s' if len(self.matches) > 1 else ''}"
        loss = f"loss of over {100 * self.tolerance:g}%"
        if found["regression"]:
            changed = f" The mathematics changed in {maths['fail']}." if maths["fail"] else ""
            return ExitStatus.FAILED, f"Regression in {found['regression']} {of_all}.{changed}"
        if not found:
            why = "no point has the same workload and settings in both, imports aside"
            return ExitStatus.BAD_INPUT, f"Cannot judge: {why}."
        if found["unjudged"] or found["not_ok"] == len(self.matches):
            return ExitStatus.BAD_INPUT, f"Cannot judge {found['unjudged'] + found['not_ok']} {of_all}."
        if found["undecided"]:
            why = f"the runs do not rule out a {loss}, or a change of the mathematics"
            return ExitStatus.UNDECIDED, f"Undecided in {found['undecided']} {of_all}: {why}."
        unchecked = maths["not checked"]
        doubt = f" For {unchecked}, the mathematics was not checked." if unchecked else ""
        if reused := sum(SAME_RUNS in match.notes for match in self.matches):
            doubt += f" For {reused}, {SAME_RUNS}."
        return ExitStatus.OK, f"No {loss} is shown in any {of_all}.{doubt}"


def compare(old: Sweep, new: Sweep, tolerance: float) -> Regressions:
    by_key: dict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for side, sweep in ((1, new), (0, old)):
        for row in sweep.names:
            by_key[sweep.keys[row.point.id]][side].append(row)
    matches = [
        _judge(Match(new.names[after], before, after), tolerance)
        for befores, afters in by_key.values()
        for before, after in _pairs(befores, afters, old.names | new.names)
    ]
    for match in matches:
        if match.old.status == match.new.status == "ok":
            _judge_maths(match, across.check(match.new, new.plan, match.old, old.plan))
    return Regressions(old, new, tolerance, matches)


def _judge_maths(match: Match, found: Parity) -> None:
    match.maths = found
    if found.state == "fail":
        match.finding = "regression"
        match.notes.insert(0, f"its mathematics changed: {found.detail}")
    elif found.state != "pass":
        match.notes.append(f"its mathematics was not checked: {found.detail}")
        if found.is_unverified and match.finding == "holds" and not _has_the_same_runs(match):
            match.finding = "undecided"


def _has_the_same_runs(match: Match) -> bool:
    """Says whether the new sweep has only reused the old runs, since nothing that they read has changed."""
    return match.old.results == match.new.results


def _pairs(befores: list[Row], afters: list[Row], names: dict[Row, str]) -> list[tuple[Row, Row]]:
    """Pairs old and new points of the same settings. Among several, the first trait that differs decides."""
    if len(befores) == len(afters) == 1:
        return [(befores[0], afters[0])]
    pairs: dict[Row, Row] = {}
    traits: list[Callable[[Row], object]] = [lambda row: row.point.id, _place, names.get]
    for trait in traits:
        for after in afters:
            twins = [row for row in afters if row not in pairs and trait(row) == trait(after)]
            alike = [row for row in befores if row not in pairs.values() and trait(row) == trait(after)]
            if twins == [after] and len(alike) == 1:
                pairs[after] = alike[0]
    return [(pairs[after], after) for after in afters if after in pairs]


def _place(row: Row) -> list[object]:
    return [row.point.settings.get(name) for name in PLACE]


def _how_it_ended(old: Row, new: Row) -> str:
    before, after = what_happened(old.status), what_happened(new.status)
    reason = f": {new.reason}" if new.reason else ""
    if before == after:
        return f"it {after} in both sweeps{reason}"
    return f"it {before} in the old sweep, and {after} in the new one{reason}"


def _judge(match: Match, tolerance: float) -> Match:
    old, new = match.old, match.new
    if "pending" in (old.status, new.status):
        match.finding = "unjudged"
        match.notes.append(f"the {'old' if old.status == 'pending' else 'new'} sweep has no run of it")
    elif old.status != "ok" or new.status != "ok":
        match.finding = "regression" if old.status == "ok" else "not_ok"
        match.notes.append(_how_it_ended(old, new))
    elif not (old.can_be_judged and new.can_be_judged):
        match.finding = "unjudged"
        match.notes += dict.fromkeys(row.objection.why for row in (old, new) if row.objection)
    else:
        match.speedup = pairing.unpaired(new, old)
        if match.speedup.high is None:
            match.finding = "unjudged"
            match.notes.append("one run gives no interval; raise `repeats`")
        elif match.speedup.high < 1 - tolerance:
            match.finding = "regression"
        elif (match.speedup.low or 0) < 1 - tolerance and not _has_the_same_runs(match):
            match.finding = "undecided"
            match.notes.append(f"its interval is too wide to rule out a loss of over {100 * tolerance:g}%")
        if {(run.run_id, run.started) for run in old.results} & {
            (run.run_id, run.started) for run in new.results
        }:
            match.notes.append(SAME_RUNS)
    for side, row in (("old", old), ("new", new)):
        warnings = dict.fromkeys(warning for result in row.results for warning in result.warnings)
        match.notes += [f"{side}: {warning}" for warning in warnings]
    if new.parity and new.is_wrong:
        match.notes.append(f"its parity is {new.parity.state}: {new.parity.detail}")
    return match
