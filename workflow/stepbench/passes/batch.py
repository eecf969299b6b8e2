"""`batch: max`: finds the largest batch that fits, with one fresh launch per trial."""

from collections.abc import Callable

from stepbench.passes.base import Outcome, Pass, PlanContext, Rank
from stepbench.records import BatchSearch, Failure, Job, Plan, Point, Result, digest
from stepbench.settings.training import TrainingSettings

FIRST = 8
LARGEST = 2**24
TRIAL_STEPS = 2
TRIAL_SHARE = 0.95
"""Of a run's memory, since a longer run fragments it more."""
_HOST_TRIAL_SHARE = 0.85
"""Resident memory varies more from launch to launch than a GPU allocator's."""


class Search(Pass):
    kind, rule, gives = "search", "prepare", "batch"
    timeouts = 4

    def title(self, job: Job) -> str:
        return "batch search"

    def plan(self, context: PlanContext) -> list[Job]:
        wanted = isinstance(context.settings, TrainingSettings) and context.settings.batch == "max"
        return [Job(f"{context.point.id}-search", self.kind, context.point.id)] * wanted

    def without_ranks(self, job: Job, plan: Plan, stored: Callable[[Job], Result | None]) -> Outcome | Job:
        """Doubles, then bisects. Trials are stored, so a search that was interrupted goes on where it was."""
        # A search that ended is repeated only on request, and then trusts none of its trials.
        again = f"-{digest(earlier.finished)[:6]}" if (earlier := stored(job)) else ""
        found, fits, too_large, batch = BatchSearch(), 0, 0, FIRST
        while too_large != fits + 1:
            trial = Job(f"{job.point}-b{batch}{again}", Trial.kind, job.point, batch=batch)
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
    kind = "trial"

    def title(self, job: Job) -> str:
        return f"trial of batch {job.batch}"

    def cap_mb(self, point: Point, whole_mb: float | None) -> float | None:
        share = _HOST_TRIAL_SHARE if point.settings.get("device") == "cpu" else TRIAL_SHARE
        caps = [mb for mb in (point.settings.get("memory_limit"), whole_mb) if mb]
        return share * min(caps) if caps else None

    def run(self, rank: Rank) -> None:
        from stepbench.training import contract, devices
        from stepbench.training.stopwatch import Stopwatch

        trainer = rank.build()
        trainer.batches = contract.batches(trainer.workload, trainer.workload.largest_batches())
        watch = Stopwatch(lambda: trainer, rank.request, rank.context.device)
        watch.warm_up(1)  # until an update has made the optimiser's state
        watch.time(TRIAL_STEPS)
        watch.finish(rank.report)
        trainer.describe(rank.report)
        rank.report.peak_memory_mb = devices.peak_memory_mb(rank.context.device)
