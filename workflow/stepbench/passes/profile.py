"""Takes a few steps under a profiler. The pass keeps the raw files, and the rule `parse` reads them."""

import functools
from pathlib import Path

from stepbench import programs
from stepbench.errors import InputError, Unsupported
from stepbench.hardware import profilers
from stepbench.passes.base import Pass, PlanContext
from stepbench.readers import REVISION
from stepbench.readers.categories import Categories
from stepbench.readers.profiles import read_profile, reports
from stepbench.records import Failure, Job, Plan, Profile, Reading, digest
from stepbench.store import Attempt


class Profiling(Pass):
    kind, rule, task = "profile", "profile", "profile"
    reads_checkpoint = True

    def title(self, job: Job) -> str:
        return f"{job.profiler} pass"

    def plan(self, context: PlanContext) -> list[Job]:
        return [self._job(profiler, context) for profiler in context.profilers]

    def _job(self, profiler: str, context: PlanContext) -> Job:
        point, note = context.point, ""
        steps = context.spec.profiled_steps()
        if profiler == "torch" and not steps:
            raise InputError(
                "profile: 'torch' cannot look inside a `command`; use `workload: script`, `auto` or a "
                "vendor's tool"
            )
        # Another machine chooses for itself, and has its own versions.
        if profiler == "auto" and not point.is_remote:
            profiler, note = context.once(profilers.choose, context.machine, point.uses_gpus(context.machine))
        tool = []
        if profiler in profilers.TOOLS and not point.is_remote:
            tool.append(context.once(profilers.version, profiler))
        job_id = f"{point.id}-{profiler}-{digest([*(steps or ()), *tool])[:6]}"
        return Job(
            job_id, self.kind, point.id, profiler=profiler, steps=steps, needs=dict(context.needs), note=note
        )


def trace_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.trace.json.gz"


def capture_folder(folder: Path, rank: int, profiler: str) -> Path:
    return folder / f"rank-{rank}.{profiler}"


def reader(plan: Plan) -> str:
    """Gives a digest of the readers, which changes whenever the same raw file may be read otherwise."""
    return digest([REVISION, plan.categories, plan.max_unpacked_mb])


def is_unread(attempt: Attempt, plan: Plan) -> bool:
    """Says whether a capture needs parsing. Stored profiles stand once their raw files are deleted."""
    result = attempt.result
    if not result.profiler or attempt.reader == reader(plan) or not (result.status == "ok" or attempt.reader):
        return False
    return not result.profiles or bool(raw_files(attempt.folder, 0, result.profiler))


def read(job: Job, attempt: Attempt, plan: Plan) -> Reading:
    point, result = plan.points[job.point], attempt.result
    # A vendor's tool records all of a program's processes at once.
    is_whole = programs.of(point).starts_own_ranks and result.profiler != "torch"
    on_gpu = result.ranks[0].device != "cpu" if result.ranks else point.uses_gpus(result.hardware)
    read_rank = functools.partial(_read_rank, attempt, plan, is_whole, bool(job.steps), on_gpu)
    try:
        ranks = range(point.nodes if is_whole else len(result.ranks) or point.ranks)
        profiles = [profile for rank in ranks for profile in read_rank(rank)]
    except (InputError, Unsupported) as error:
        if result.profiles:  # an earlier reading, which is better than none
            return Reading(reader=reader(plan), profiles=result.profiles)
        status = "unsupported" if isinstance(error, Unsupported) else "crashed"
        return Reading(reader=reader(plan), failure=Failure(status, str(error)))  # type: ignore[arg-type]
    if job.steps:
        for profile, rank in zip(
            profiles, result.ranks[:1] * len(profiles) if is_whole else result.ranks, strict=True
        ):
            profile.steps = job.steps[1] - job.steps[0]
            # A script's window may lack a step that the profile has.
            whole_ms = (
                sum(rank.steps.step_ms[-profile.steps :]) if rank.steps else 1000 * (rank.window_s or 0)
            )
            profile.step_ms = whole_ms / profile.steps
            if rank.evaluation_s or rank.checkpoints_s:
                profile.notes.append(
                    "the script evaluated or saved in these steps; choose others with `profile_steps`"
                )
    return Reading(reader=reader(plan), profiles=profiles)


def raw_files(folder: Path, rank: int, profiler: str) -> list[Path]:
    if profiler not in profilers.TOOLS:
        return [path for path in [trace_path(folder, rank)] if path.exists()]
    files = sorted(capture_folder(folder, rank, profiler).glob(profilers.TOOLS[profiler].output))
    return [file for file in files if file.stat().st_size]


def _read_rank(
    attempt: Attempt, plan: Plan, is_whole: bool, is_marked: bool, on_gpu: bool, rank: int
) -> list[Profile]:
    """Reads a rank's capture, which must have one process, or with `is_whole` all of a program's."""
    profiler = attempt.result.profiler or ""
    tool = profilers.TOOLS.get(profiler)
    between = tool.mark if tool and on_gpu and is_marked else None
    profiles = [
        read_profile(reports.portable(file), Categories(plan.categories), plan.max_unpacked_mb, between)
        for file in raw_files(attempt.folder, rank, profiler)
    ]
    profiles = [each for each in profiles if each.kernels and not (each.on_cpu and on_gpu)]
    if not profiles and not on_gpu and tool:
        raise Unsupported(f"{profiler} records the kernels of a GPU, and this ran without one")
    if not profiles:
        raise InputError(f"the capture is empty: {profiler} recorded no kernel of rank {rank}")
    if len(profiles) > 1 and not is_whole:
        raise InputError(f"{len(profiles)} processes of rank {rank} ran kernels, and only one should")
    for profile in profiles:
        if tool and tool.note:
            profile.notes.append(tool.note)
    return profiles
