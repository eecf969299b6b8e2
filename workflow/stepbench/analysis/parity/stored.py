"""Loads a point's stored parity passes."""

import functools
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepbench import passes
from stepbench.analysis.parity.limits import ARITHMETIC, Arithmetic, Side, arithmetic
from stepbench.analysis.row import Row
from stepbench.passes.parity import ParityPass, Probing, Trailing, Twin, probe_path, probed_ranks, trail_path
from stepbench.records import Job, Plan, Result, Values
from stepbench.records.probe import OneStep, Probe, Trail
from stepbench.store import Attempt


class Unreadable(Exception):
    """A stored probe or trail is missing or damaged."""


@dataclass(frozen=True)
class Probed:
    """Holds a point's parity passes: its trail, its anchored pass, and the twin that measures its noise."""

    label: str
    settings: Values
    jobs: dict[str, Job]
    ended: dict[str, Attempt]
    """These two go by the kind of pass. A sweep of an earlier release has no trail."""
    timed: list[Result]
    """Lists the timed runs that should take the same steps as its trail."""
    ranks: int
    repeats_itself: bool = True

    @classmethod
    def of(cls, row: Row, plan: Plan, stand_in: bool = False) -> "Probed | None":
        """Gives its passes, if planned. `stand_in` asks for its work under the baseline's switches."""
        planned = [plan.jobs[name] for name in row.member.jobs if bool(plan.jobs[name].stand_in) == stand_in]
        if not (jobs := {job.kind: job for job in planned if isinstance(passes.of(job), ParityPass)}):
            return None
        attempts = {job.id: attempt for job, attempt in row.passes}
        ended = {kind: attempts[job.id] for kind, job in jobs.items() if job.id in attempts}
        own = jobs[Probing.kind]
        point, is_as_timed = own.stand_in or row.point, not (stand_in or own.batch or row.point.continues)
        return cls(
            row.label,
            point.settings | point.shadowed,
            jobs,
            ended,
            [each for each in row.results if each.status == "ok" and is_as_timed],
            row.program.rank_count([each.result for each in ended.values()]),
            row.program.repeats_itself,
        )

    @property
    def own(self) -> Attempt | None:
        return self.ended.get(Probing.kind)

    @property
    def trailed(self) -> Attempt | None:
        """Gives the attempt that left its trail, if that went well."""
        return self._sound(Trailing.kind)

    def failure(self, kind: str = Probing.kind) -> Result | None:
        """Gives the result of a pass, by default the anchored one, if that did not go well."""
        attempt = self.ended.get(kind)
        return attempt.result if attempt and attempt.result.status != "ok" else None

    def left(self, *kinds: str) -> list[Job]:
        return [self.jobs[kind] for kind in kinds if kind in self.jobs and kind not in self.ended]

    def trail(self) -> Trail:
        assert self.trailed
        return model_at(self.trailed.folder)[0]

    def side_as_it_is(self, place: int) -> Side:
        """Loads the trail's probe of its first rank, for `place` 0, or of its last, for -1."""
        assert self.trailed
        probe = self._probe(self.trailed, place)
        assert isinstance(probe, Probe)
        return Side(probe, None, self._arithmetic(self.trailed))

    def side(self, place: int) -> Side | OneStep:
        """Loads the anchored probes of its first rank, for `place` 0, or of its last, for -1."""
        assert self.own
        if isinstance(probe := self._probe(self.own, place), OneStep):
            return probe
        twin = self._probe(attempt, place) if (attempt := self._sound(Twin.kind)) else None
        return Side(probe, twin if isinstance(twin, Probe) else None, self._arithmetic(self.own))

    def _sound(self, kind: str) -> Attempt | None:
        attempt = self.ended.get(kind)
        return attempt if attempt and attempt.result.status == "ok" else None

    def _probe(self, attempt: Attempt, place: int) -> Probe | OneStep:
        found = _load(probe_path(attempt.folder, probed_ranks(self.ranks)[place]))
        assert not isinstance(found, Trail)
        return found

    def _arithmetic(self, attempt: Attempt) -> Arithmetic:
        if self.repeats_itself:
            return arithmetic(self.settings)
        # A script that ended in its first step has not shown its types.
        return ARITHMETIC[attempt.result.ranks[0].precision or "fp32"]


def model_at(folder: Path) -> tuple[Trail, Probe]:
    """Loads what a trail's folder says of its model."""
    trail, probe = _load(trail_path(folder)), _load(probe_path(folder, 0))
    assert isinstance(trail, Trail) and isinstance(probe, Probe)
    return trail, probe


def _load(path: Path) -> Probe | OneStep | Trail:
    try:
        state = path.stat()
        return _read(path.absolute(), (state.st_size, state.st_mtime_ns))
    except (OSError, ValueError, EOFError, TypeError, zipfile.BadZipFile) as error:
        raise Unreadable(str(error)) from error


@functools.lru_cache(maxsize=16)
def _read(path: Path, state: tuple[int, int]) -> Probe | OneStep | Trail:
    """Reads a record. It is cached, since a baseline's is compared with one point after another."""
    with np.load(path) as arrays:
        if "loss" in arrays:
            return OneStep(**arrays)
        if "keys" in arrays:
            return Trail(**arrays)
        probe = Probe(**arrays)
    return probe._replace(gradients=probe.gradients.astype(float), updates=probe.updates.astype(float))
