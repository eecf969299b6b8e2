"""The passes that take a point's own steps: its timed runs, and those that stand in for one."""

from pathlib import Path

from stepbench.errors import InputError
from stepbench.passes.base import Outcome, Pass, PlanContext, Rank, log_path
from stepbench.readers import figures, imports, log_lines, log_warnings, metric
from stepbench.readers.files import UnknownFormat
from stepbench.readers.logs import read_log
from stepbench.records import Failure, Footprint, Job, Point, Printed, RankReport, Request, Script
from stepbench.settings.training import DeviceSettings
from stepbench.training.turns import PILOT_TURNS

PILOT_S = 0.5
PILOT_WITH_HELPERS_S = 2
"""Long enough to use up what a loader's workers made ahead."""


class Timing(Pass):
    kind, rule, task = "run", "measure", "timing"
    is_run = is_capped = reads_checkpoint = writes_checkpoint = True

    @classmethod
    def job(cls, point: str, repeat: int, needs: dict[str, str]) -> Job:
        return Job(f"{point}-r{repeat}", cls.kind, point, repeat, needs=dict(needs))

    def title(self, job: Job) -> str:
        return f"repeat {job.repeat}"

    def plan(self, context: PlanContext) -> list[Job]:
        return [self.job(context.point.id, repeat, context.needs) for repeat in range(1, context.repeats + 1)]

    def run(self, rank: Rank) -> None:
        from stepbench.switches import process_evidence
        from stepbench.training.leaks import confirmed
        from stepbench.training.stopwatch import Stopwatch
        from stepbench.worker.leaks import LeakWatch

        watch = Stopwatch(rank.build, rank.request, rank.context.device, saves=True)
        watch.warm_up(rank.settings.warmup_steps)
        leaks = LeakWatch(rank.context.device)
        watch.time(rank.settings.steps, rank.request.turns)
        leaks.close(rank.settings.steps)
        watch.finish(rank.report)
        watch.engine.describe(rank.report)
        rank.report.evidence |= process_evidence(rank.settings, rank.context.device)
        assert rank.report.steps
        rank.report.leak = confirmed(
            leaks, watch.engine, len(rank.report.steps.step_ms), rank.settings.memory_limit
        )

    def conclude(self, request: Request, outcome: Outcome) -> None:
        if script := request.point.command:
            _read_output(log_path(Path(request.folder), 0), script, outcome)
        else:
            _add_figures(outcome)


class Pilot(Pass):
    """A short run alone. It shows how long a step takes, and whether the point can take turns."""

    kind = task = "pilot"
    is_capped = reads_checkpoint = True

    @classmethod
    def job(cls, run: Job) -> Job:
        return Job(f"{run.point}-pilot", cls.kind, run.point, needs=run.needs)

    def run(self, rank: Rank) -> None:
        from stepbench.training.stopwatch import Stopwatch
        from stepbench.worker.memory import footprint, has_helpers

        watch = Stopwatch(rank.build, rank.request, rank.context.device)
        watch.warm_up(rank.settings.warmup_steps)
        seconds = PILOT_WITH_HELPERS_S if has_helpers() else PILOT_S
        watch.time_for(seconds, rank.settings.steps, bool(rank.request.turns))
        watch.finish(rank.report)
        rank.report.footprint = Footprint(*footprint(rank.context.device), has_helpers())
        if rank.request.turns:
            rank.report.footprint.cold_ms = watch.cold_ms()

    def turns_alone(self, point: Point) -> int:
        return PILOT_TURNS * (
            bool(point.attachment) or (point.nodes == 1 and point.settings["device"] == "cpu")
        )

    def conclude(self, request: Request, outcome: Outcome) -> None:
        _add_figures(outcome)


class Checkpointing(Pass):
    """Runs a phase again, untimed, when the next one needs a checkpoint that is gone."""

    kind = "checkpoint"
    reads_checkpoint = writes_checkpoint = True

    @classmethod
    def job(cls, run: Job) -> Job:
        return Job(f"{run.point}-checkpoint", cls.kind, run.point, needs=run.needs)

    def run(self, rank: Rank) -> None:
        _take_steps(rank)

    def conclude(self, request: Request, outcome: Outcome) -> None:
        _add_figures(outcome)


class Tuning(Pass):
    """TunableOp picks a solution for each GEMM shape. The point's later jobs replay that file."""

    kind, rule, gives = "tune", "prepare", "tuning"

    def plan(self, context: PlanContext) -> list[Job]:
        wanted = isinstance(context.settings, DeviceSettings) and context.settings.gemm_tuning
        return [
            Job(f"{context.point.id}-tune", self.kind, context.point.id, needs=dict(context.needs))
        ] * wanted

    def run(self, rank: Rank) -> None:
        from stepbench.training import gemm

        gemm.start_tuning(rank.context.device)
        # The same steps on the same data as a timed run takes, so that it meets every shape.
        _take_steps(rank)
        rank.report.tuned = gemm.freeze(tuning_path(rank.folder, rank.context.rank))


def tuning_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.tunableop.csv"


def _take_steps(rank: Rank) -> None:
    from stepbench.training.stopwatch import Stopwatch

    watch = Stopwatch(rank.build, rank.request, rank.context.device)
    watch.warm_up(rank.settings.warmup_steps)
    watch.time(rank.settings.steps)
    watch.finish(rank.report)


def _read_output(log: Path, script: Script, outcome: Outcome) -> None:
    if script.log_format:
        try:
            outcome.log, printed = read_log(log, script.log_format), Printed()
        except UnknownFormat as error:
            raise InputError(f"{error}. `metric` reads any other output") from None
        found = imports.of_script(outcome.log, script)
    else:
        steps, printed = metric.read(log_lines.lines(log), script)
        outcome.ranks, found = [RankReport(0, steps=steps)], figures.of_script(steps, script)
    outcome.printed = log_warnings.with_signs(printed, log_lines.lines(log))
    if outcome.printed.loss_is_nan:
        outcome.failure = Failure("diverged", log_warnings.NAN_LOSS)
    else:
        outcome.figures = found


def _add_figures(outcome: Outcome) -> None:
    outcome.failure = figures.finding(outcome.ranks)
    if not outcome.failure or outcome.failure.status == "no_effect":
        outcome.figures = figures.of_ranks(outcome.ranks)
