"""`batch: max`: finds the largest batch that fits, with one fresh launch per trial."""

from collections.abc import Callable

from stepbench.passes.base import Pass, PlanContext, Rank
from stepbench.programs.base import Outcome
from stepbench.records import BatchSearch, Failure, Job, Plan, Point, Result, digest
from stepbench.worker.protocol import TRIAL_SHARE

FIRST = 8
LARGEST = 2**24
TRIAL_STEPS = (1, 3)
"""A trial warms up until an update has made the optimiser's state, and then takes two steps."""
_HOST_TRIAL_SHARE = 0.85
"""Resident memory varies more from launch to launch than a GPU allocator's."""


class Search(Pass):
    kind, rule, gives = "search", "prepare", "batch"
    timeouts = 4

    def title(self, job: Job) -> str:
        return "batch search"

    def plan(self, context: PlanContext) -> list[Job]:
        if not context.spec.wants_the_largest_batch():
            return []
        return [Job(f"{context.point.id}-search", self.kind, context.point.id)]

    def without_ranks(self, job: Job, plan: Plan, stored: Callable[[Job], Result | None]) -> Outcome | Job:
        """Doubles the batch, then bisects. Trials are stored, so an interrupted search goes on from there."""
        # A search that ended is repeated only on request, and then trusts none of its trials.
        again = f"-{digest(earlier.finished)[:6]}" if (earlier := stored(job)) else ""
        found, fits, too_large, batch = BatchSearch(), 0, 0, FIRST
        while too_large != fits + 1:
            trial = Job(f"{job.point}-b{batch}{again}", Trial.kind, job.point, steps=TRIAL_STEPS, batch=batch)
            if not (result := stored(trial)):
                return trial
            found.trials[batch] = result.status
            if result.status == "ok":
                fits = batch
            elif result.status == "oom" and batch > 1:
                too_large = batch
            else:
                reason = f"batch {batch}: {result.reason}"
                return Outcome(Failure(result.status, reason, blocked_by=result.blocked_by), search=found)
            if fits == LARGEST:
                reason = f"batch {fits} still fits; does `batch` reach the data?"
                return Outcome(Failure("crashed", reason), search=found)
            batch = (fits + too_large) // 2 if too_large else 2 * fits
        found.batch = fits
        return Outcome(search=found)


class Trial(Pass):
    kind = task = "trial"

    def title(self, job: Job) -> str:
        return f"trial of batch {job.batch}"

    def cap_mb(self, point: Point, whole_mb: float | None) -> float | None:
        is_on_the_host = point.ours("device") in ("cpu", None)  # A script's limit always is.
        share = _HOST_TRIAL_SHARE if is_on_the_host else TRIAL_SHARE
        caps = [mb for mb in (point.ours("memory_limit"), whole_mb) if mb]
        return share * min(caps) if caps else None

    def run(self, rank: Rank) -> None:
        from stepbench.training import contract

        def build() -> object:
            trainer = rank.build()
            trainer.batches = contract.batches(trainer.workload, trainer.workload.largest_batches())
            return trainer

        rank.measure(build)
