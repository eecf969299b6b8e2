"""The passes that sketch a point's first steps, which are then compared with those of other points.

The trail comes first, and records the run as it is. Where two trails cannot decide, each point takes an
anchored pass and its twin.
"""

import zipfile
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from stepbench import programs
from stepbench.passes.base import Pass, PlanContext, Rank, Rule
from stepbench.passes.profile import Profiling
from stepbench.programs.base import Outcome
from stepbench.records import Job, Point, Request, digest
from stepbench.store import Attempt

REVISION = 4
"""Raise it whenever a new probe cannot be compared with a stored one."""
BATCH = 2
"""Probes take this batch under `batch: max`, where each point finds another, as they need the same data."""


class ParityPass(Pass):
    rule: ClassVar[Rule | None] = "parity"
    # A comparison that lacks it fails the sweep in its own words.
    is_optional = True
    name: ClassVar[str]

    def title(self, job: Job) -> str:
        return f"{self.name} under the baseline's switches" if job.stand_in else self.name

    def plan(self, context: PlanContext) -> list[Job]:
        if not (context.checks_parity and (steps := context.spec.probed_steps())):
            return []
        point, batch = context.point.id, BATCH if "batch" in context.needs else None
        name = f"{point}-{self.kind}{REVISION}-{steps}{self._suffix(context)}"
        jobs = [Job(name, self.kind, point, steps=(0, steps), needs=self._needs(context), batch=batch)]
        if other := context.stand_in:
            name += f"-{digest(other.settings | {'timeout': None})[:8]}"
            jobs.insert(0, Job(name, self.kind, point, steps=(0, steps), batch=batch, stand_in=other))
        return jobs

    def is_current(self, attempt: Attempt, point: Point) -> bool:
        return attempt.result.status != "ok" or all(map(zipfile.is_zipfile, self._files(attempt, point)))

    def conclude(self, request: Request, outcome: Outcome) -> None:
        from stepbench.passes import probes

        folder = Path(request.folder)
        for rank in probed_ranks(len(outcome.workers)):
            probes.save(probe_path(folder, rank), probes.probe_of(outcome.workers, rank, folder))
        probes.remove_raw_files(folder)

    def _files(self, attempt: Attempt, point: Point) -> list[Path]:
        ranks = probed_ranks(len(attempt.result.ranks) or point.ranks)
        return [probe_path(attempt.folder, rank) for rank in ranks]

    def _needs(self, context: PlanContext) -> dict[str, str]:
        return dict(context.needs)

    def _suffix(self, context: PlanContext) -> str:
        return ""


class Trailing(ParityPass):
    """Records the run as it is, with its real weights, dropout and rates."""

    kind = task = "trail"
    name = "parity pass"
    looks_ahead = True

    def plan(self, context: PlanContext) -> list[Job]:
        jobs = super().plan(context)
        if jobs and programs.of(context.point).starts_own_ranks and not context.point.ours("profile_steps"):
            # Such a program is started afresh, which may take minutes.
            profiles = (job.id for job in Profiling().plan(context) if job.profiler == "torch")
            jobs[-1].carries = next(profiles, "")
        return jobs

    def run(self, rank: Rank) -> None:
        from stepbench.training.probe.trail import TrailedTrainer

        rank.measure(lambda: TrailedTrainer(rank.build()))

    def conclude(self, request: Request, outcome: Outcome) -> None:
        from stepbench.passes import probes

        probes.save(trail_path(folder := Path(request.folder)), probes.trail_of(outcome.workers, folder))
        super().conclude(request, outcome)

    def _files(self, attempt: Attempt, point: Point) -> list[Path]:
        return [trail_path(attempt.folder), *super()._files(attempt, point)]


class FirstWeights(Trailing):
    """Saves a point's initial weights, for one whose model is written differently and starts from others."""

    kind = task = "first_weights"
    rule, name, looks_ahead = None, "pass for its initial weights", False

    @classmethod
    def job(cls, trail: Job) -> Job:
        return replace(trail, id=f"{trail.id}-weights", kind=cls.kind, steps=(0, 1), carries="")

    def plan(self, context: PlanContext) -> list[Job]:
        return []


class Probing(ParityPass):
    """Takes each step from weights that all points share, with fixed dropout."""

    kind = task = "parity"
    name = "anchored parity pass"
    is_twin: ClassVar[bool] = False

    def run(self, rank: Rank) -> None:
        from stepbench.training.probe.steps import ProbedTrainer

        rank.measure(lambda: ProbedTrainer(rank.build, self.is_twin))

    def _suffix(self, context: PlanContext) -> str:
        return f"-{digest(given)[:6]}" if (given := context.point.ours("parity_map")) else ""


class Twin(Probing):
    """Probes in fp32. Its own process resets a workload's counters, and no rank waits if one cannot fit."""

    kind = task = "twin"
    name, is_twin = "fp32 twin", True

    def _needs(self, context: PlanContext) -> dict[str, str]:
        """A tuning file holds the shapes of the point's own types."""
        return {what: job for what, job in context.needs.items() if what == "batch"}


def probed_ranks(ranks: int) -> list[int]:
    """Gives the first and the last rank. The last one shows gradients that were never averaged."""
    return sorted({0, ranks - 1})


def probe_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.probe.npz"


def trail_path(folder: Path) -> Path:
    return folder / "trail.npz"
