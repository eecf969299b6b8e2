"""The passes that take a point's own steps: its timed runs, and those that stand in for one."""

from pathlib import Path

import msgspec

from stepbench import programs
from stepbench.passes.base import Pass, PlanContext, Rank
from stepbench.programs.base import Outcome
from stepbench.readers.metric import MetricError
from stepbench.records import Failure, Job, Point, Request
from stepbench.worker.protocol import PILOT_TURNS


class WithFigures(Pass):
    """Is a pass whose steps give a throughput."""

    def conclude(self, request: Request, outcome: Outcome) -> None:
        programs.of(request.point).add_figures(request, outcome)


class Timing(WithFigures):
    kind, rule, task = "run", "measure", "timing"
    is_run = is_capped = reads_checkpoint = writes_checkpoint = True

    @classmethod
    def job(cls, point: str, repeat: int, needs: dict[str, str]) -> Job:
        return Job(f"{point}-r{repeat}", cls.kind, point, repeat, needs=dict(needs))

    def title(self, job: Job) -> str:
        return f"repeat {job.repeat}"

    def conclude(self, request: Request, outcome: Outcome) -> None:
        try:
            self._add_its_measure(request, outcome)
        except MetricError as error:
            outcome.failure = Failure("no_metric", str(error))

    def _add_its_measure(self, request: Request, outcome: Outcome) -> None:
        if request.point.race_setup:
            programs.of(request.point).add_curve(request, outcome)
            assert outcome.curve
            outcome.curve.length_s = request.point.race_setup.length_s
        else:
            super().conclude(request, outcome)

    def plan(self, context: PlanContext) -> list[Job]:
        return [self.job(context.point.id, repeat, context.needs) for repeat in range(1, context.repeats + 1)]


class Pilot(WithFigures):
    """Makes a short run alone, which shows how long a step takes and whether the point can take turns."""

    kind = task = "pilot"
    is_capped = reads_checkpoint = True

    @classmethod
    def job(cls, run: Job) -> Job:
        return Job(f"{run.point}-pilot", cls.kind, run.point, needs=run.needs)

    def turns_alone(self, point: Point) -> int:
        return PILOT_TURNS if point.nodes == 1 else 0


class Checkpointing(WithFigures):
    """Runs a phase again, untimed, when the next one needs a checkpoint that is gone."""

    kind, task = "checkpoint", "plain"
    reads_checkpoint = writes_checkpoint = True

    @classmethod
    def job(cls, run: Job) -> Job:
        return Job(f"{run.point}-checkpoint", cls.kind, run.point, needs=run.needs)


class Tuning(Pass):
    """TunableOp picks a solution for each GEMM shape. The point's later jobs replay that file."""

    kind, rule, task, gives = "tune", "prepare", "plain", "tuning"

    def plan(self, context: PlanContext) -> list[Job]:
        if not context.spec.get("gemm_tuning"):
            return []
        return [Job(f"{context.point.id}-tune", self.kind, context.point.id, needs=dict(context.needs))]

    def run(self, rank: Rank) -> None:
        from stepbench.training import gemm

        gemm.start_tuning(rank.context.device)
        # The same steps on the same data as a timed run takes, so that it meets every shape.
        super().run(rank)
        tuned = gemm.freeze(tuning_path(rank.folder, rank.context.rank))
        rank.channel.report.further["tuned"] = msgspec.to_builtins(tuned)


def tuning_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.tunableop.csv"
