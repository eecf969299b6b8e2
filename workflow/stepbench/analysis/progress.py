"""What a plan has in the store, and what is left to do."""

import zipfile
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from stepbench.data.shards import part_folder, whole_shard
from stepbench.hardware.machine import version
from stepbench.launch.ranks import probe_path, probed_ranks
from stepbench.plan.identity import digest
from stepbench.records import EXTRACTION, Job, Plan, Result
from stepbench.store import Attempt, Store

_KINDS_IN_ORDER = ("import", "search", "tune", "card", "run", "parity", "profile")


class Step(NamedTuple):
    """One Snakemake job."""

    rule: str
    item: str


@dataclass(frozen=True)
class Progress:
    plan: Plan
    store: Store
    attempts: dict[str, Attempt]
    """By job, for those that have ended."""

    @classmethod
    def read(cls, plan: Plan, store: Store) -> "Progress":
        return cls(plan, store, {job.id: last for job in plan.jobs.values() if (last := store.latest(job))})

    def result(self, job_id: str) -> Result | None:
        return self.attempts[job_id].result if job_id in self.attempts else None

    def due(self, retry_failed: bool = False) -> list[Job]:
        return [job for job in self.plan.jobs.values() if self._is_due(job, retry_failed)]

    def _is_due(self, job: Job, retry_failed: bool) -> bool:
        if (last := self.result(job.id)) is None or (retry_failed and last.status != "ok"):
            return True
        if job.kind == "parity" and last.status == "ok":
            return not all(
                zipfile.is_zipfile(probe_path(self.attempts[job.id].folder, rank))
                for rank in probed_ranks(self.plan.points[job.point].ranks)
            )
        if last.blocked_by == EXTRACTION or (job.kind == "import" and last.status != "ok"):
            return True
        if cause := self.plan.jobs.get(last.blocked_by):
            now = self.result(cause.id)
            return self._is_due(cause, retry_failed) or (now is not None and now.status == "ok")
        return last.status == "timeout" and self.plan.points[job.point].timeout_s > last.settings["timeout"]

    def stages(self, retry_failed: bool = False, without: Container[str] = ()) -> list[list[Step]]:
        """What is left, in groups that run one after the other.

        Repeat r of every point comes before repeat r + 1 of any, so that drift hits all points alike.
        """
        due = [job for job in self.due(retry_failed) if job.id not in without]
        stages: dict[tuple[int, int, int], list[Step]] = {}
        for job in due:
            phase = self.plan.points[job.point].phase if job.kind == "run" else 0
            order = _KINDS_IN_ORDER.index(job.kind), job.repeat, phase
            stages.setdefault(order, []).append(Step(_rule(job, phase), job.id))
        extraction = list(self._missing_parts(due))
        return [*([extraction] if extraction else []), *(stages[order] for order in sorted(stages))]

    def manifest(self) -> str:
        """Changes whenever the report would."""
        ended = {job: [last.folder.name, last.result.finished] for job, last in self.attempts.items()}
        return digest([msgspec.to_builtins(self.plan.masked()), ended, version("stepbench")])

    def report_is_current(self) -> bool:
        return self.store.manifest.exists() and self.store.manifest.read_bytes() == self.manifest().encode()

    def _missing_parts(self, due: list[Job]) -> Iterator[Step]:
        points = [self.plan.points[job.point] for job in due]
        for point in points:  # an earlier phase runs again if its checkpoint is gone
            points += [self.plan.points[point.continues]] if point.continues else []
        needed = {point.features for point in points}
        for name, features in self.plan.features.items():
            for part in range(features.parts if name in needed else 0):
                if not whole_shard(part_folder(self.store.features(name), part)):
                    yield Step("extract", f"{name}.{part}")


def _rule(job: Job, phase: int) -> str:
    if job.profiler:
        return f"profile_{job.profiler}"
    if phase:
        return "first_phase" if phase == 1 else "later_phase"
    return "read_import" if job.kind == "import" else job.kind
