"""Loads a point's stored parity passes, and compares them with another's."""

import functools
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepbench import passes
from stepbench.analysis.parity import one_step, scripts, verdict
from stepbench.analysis.parity.limits import ARITHMETIC, Side, arithmetic, coarsest
from stepbench.analysis.row import Row
from stepbench.passes.parity import Probing, probe_path, probed_ranks
from stepbench.records import Parity, Plan, Values
from stepbench.records.probe import OneStep, Probe
from stepbench.store import Attempt

Excuse = Callable[[Probe, Probe], str]
"""Gives the reason why two probes may differ with no fault in either, or an empty text."""
_WORST_FIRST = ("fail", "error", "not checked", "pass")


@dataclass(frozen=True)
class Probed:
    """Holds a point's parity pass, and the twin pass that measures its rounding noise."""

    label: str
    settings: Values
    ranks: int
    own: Attempt | None
    twin: Attempt | None
    is_pending: bool
    repeats_itself: bool = True

    @classmethod
    def of(cls, row: Row, plan: Plan, stand_in: bool = False) -> "Probed | None":
        """Gives its passes, if planned. `stand_in` asks for its work under the baseline's switches."""
        planned = [plan.jobs[name] for name in row.member.jobs if bool(plan.jobs[name].stand_in) == stand_in]
        jobs = {kind.is_twin: job for job in planned if isinstance(kind := passes.of(job), Probing)}
        if not jobs:
            return None
        attempts = {job.id: attempt for job, attempt in row.passes}
        ended = {is_twin: attempts.get(job.id) for is_twin, job in jobs.items()}
        point = jobs[False].stand_in or row.point
        own = ended[False]
        ranks = row.program.rank_count([own.result] if own else [])
        return cls(
            row.label,
            point.settings | point.shadowed,
            ranks,
            own,
            ended.get(True),
            not all(ended.values()),
            row.program.repeats_itself,
        )

    @property
    def failure(self) -> str:
        result = self.own.result if self.own else None
        return f"{result.status}: {result.reason}" if result and result.status != "ok" else ""

    def side(self, place: int) -> Side | OneStep:
        """Loads the probes of its first rank, for `place` 0, or of its last, for -1."""
        assert self.own
        rank = probed_ranks(self.ranks)[place]
        if isinstance(probe := _load(probe_path(self.own.folder, rank)), OneStep):
            return probe
        twin = (
            _load(probe_path(self.twin.folder, rank))
            if self.twin and self.twin.result.status == "ok"
            else None
        )
        seen = self.own.result.ranks[0].precision if self.own.result.ranks else None
        kind = ARITHMETIC[seen] if seen else arithmetic(self.settings)
        return Side(probe, twin if isinstance(twin, Probe) else None, kind)


def compare(point: Probed, reference: Probed, excuse: Excuse | None = None) -> Parity | None:
    """Gives the parity of a point against its reference, or None while a pass has yet to run."""
    for each in (point, reference):
        if not each.repeats_itself and each.failure.startswith("unsupported"):
            return Parity("not checked", f"the parity pass of '{each.label}' is {each.failure}")
        if each.failure:
            return Parity("error", f"the parity pass of '{each.label}' is {each.failure}")
    if point.is_pending or reference.is_pending:
        return None
    assert point.own and reference.own
    results, checks = (point.own.result, reference.own.result), []
    if len({each.software.get("torch") for each in results}) > 1:
        excuse = excuse or verdict.why_machines_differ
    for place in (0, -1) if max(point.ranks, reference.ranks) > 1 else (0,):
        try:
            ours, theirs = point.side(place), reference.side(place)
        except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
            return Parity("error", f"a probe cannot be read ({error}); run the sweep again")
        if isinstance(ours, Side) and isinstance(theirs, Side):
            found = (
                verdict.compare(ours, theirs)
                if point.repeats_itself
                else scripts.compare(ours, theirs, *results)
            )
            if found.state == "fail" and excuse and (why := excuse(ours.probe, theirs.probe)):
                return Parity("not checked", why)
        elif isinstance(ours, OneStep) and isinstance(theirs, OneStep):
            found = _of_one_step(ours, theirs, point.settings, reference.settings)
        else:
            return Parity("not checked", "one of the two has the one-step probe of the first release")
        checks.append(found)
    return worst(checks)


def worst(checks: Iterable[Parity]) -> Parity:
    """Gives the check with the worst state, and the first of equals."""
    return min(checks, key=lambda check: _WORST_FIRST.index(check.state))


def _of_one_step(probe: OneStep, reference: OneStep, *settings: Values) -> Parity:
    on_gpus = [ARITHMETIC["tf32"] for each in settings if each["device"] != "cpu"]
    kind = coarsest(*map(arithmetic, settings), *on_gpus)
    return verdict.unlike_models(probe.names, reference.names) or one_step.compare(
        probe, reference, kind.name
    )


def _load(path: Path) -> Probe | OneStep:
    state = path.stat()
    return _read(path.absolute(), (state.st_size, state.st_mtime_ns))


@functools.lru_cache(maxsize=8)
def _read(path: Path, state: tuple[int, int]) -> Probe | OneStep:
    """Reads a probe. It is cached, since a baseline's is compared with one point after another."""
    with np.load(path) as arrays:
        if "loss" in arrays:
            return OneStep(**arrays)
        probe = Probe(**arrays)
    return probe._replace(gradients=probe.gradients.astype(float), updates=probe.updates.astype(float))
