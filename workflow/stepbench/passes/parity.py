"""Takes a point's first steps from fixed weights, whose sketches are compared with those of other points."""

import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from stepbench.passes.base import Pass, PlanContext, Rank
from stepbench.programs.base import Outcome
from stepbench.records import Job, Point, Request, digest, write_whole
from stepbench.store import Attempt
from stepbench.worker.protocol import rank_file

if TYPE_CHECKING:
    from stepbench.records.probe import Probe

REVISION = 3
"""Raise it whenever a new probe cannot be compared with a stored one."""
BATCH = 2
"""Probes take this batch under `batch: max`, where each point finds another, as they need the same data."""


class Probing(Pass):
    kind, rule, task = "parity", "parity", "parity"
    # A comparison that lacks it fails the sweep in its own words.
    is_optional = True
    is_twin: ClassVar[bool] = False

    def title(self, job: Job) -> str:
        name = "fp32 twin" if self.is_twin else "parity pass"
        return f"{name} under the baseline's switches" if job.stand_in else name

    def plan(self, context: PlanContext) -> list[Job]:
        if not (context.checks_parity and (steps := context.spec.probed_steps())):
            return []
        point = context.point.id
        name, batch = f"{point}-{self.kind}{REVISION}-{steps}", BATCH if "batch" in context.needs else None
        # A tuning file holds the shapes of the point's own types.
        needs = {what: job for what, job in context.needs.items() if what == "batch" or not self.is_twin}
        jobs = [Job(name, self.kind, point, steps=(0, steps), needs=needs, batch=batch)]
        if other := context.stand_in:
            name += f"-{digest(other.settings | {'timeout': None})[:8]}"
            jobs.insert(0, Job(name, self.kind, point, steps=(0, steps), batch=batch, stand_in=other))
        return jobs

    def is_current(self, attempt: Attempt, point: Point) -> bool:
        paths = (
            probe_path(attempt.folder, rank)
            for rank in probed_ranks(len(attempt.result.ranks) or point.ranks)
        )
        return attempt.result.status != "ok" or all(map(zipfile.is_zipfile, paths))

    def run(self, rank: Rank) -> None:
        from stepbench.training.probe.steps import ProbedTrainer

        rank.measure(lambda: ProbedTrainer(rank.build, self.is_twin))

    def conclude(self, request: Request, outcome: Outcome) -> None:
        from stepbench.passes.probes import probe_of

        folder = Path(request.folder)
        for rank in probed_ranks(len(outcome.workers)):
            sums = Path(rank_file(folder, rank, "sums"))
            _save(probe_path(folder, rank), probe_of(outcome.workers, rank, sums))
        for sums in folder.glob("rank-*.sums"):
            sums.unlink()


class Twin(Probing):
    """Probes in fp32. Its own process resets a workload's counters, and no rank waits if one cannot fit."""

    kind = task = "twin"
    is_twin = True


def _save(path: Path, probe: "Probe") -> None:
    import numpy as np

    np.savez(archive := io.BytesIO(), **probe._asdict())
    write_whole(path, archive.getvalue())


def probed_ranks(ranks: int) -> list[int]:
    """Gives the first and the last rank. The last one shows gradients that were never averaged."""
    return sorted({0, ranks - 1})


def probe_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.probe.npz"
