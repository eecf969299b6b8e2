"""Writes a worker's request, and turns the ranks' reports into the records that are stored."""

from collections.abc import Callable
from contextlib import suppress
from itertools import compress
from pathlib import Path

import msgspec

from stepbench.hardware.memory import OUT_OF_MEMORY
from stepbench.programs.window import Window, window_of
from stepbench.records import Failure, RankReport, Request, Steps, Work
from stepbench.worker.protocol import Step, WorkerReport, WorkerRequest, rank_file, steps_in


def worker_request(request: Request, pipes: Path, profiler: str | None) -> WorkerRequest:
    point = request.point
    first, last = request.job.steps or (point.ours("warmup_steps"), point.ours("warmup_steps") + point.steps)
    if request.survey:
        first, last = request.survey.warmup, request.survey.warmup + last - first
    carried = (request.carried and request.carried.steps) or (0, 0)
    return WorkerRequest(
        request.task,
        request.folder,
        str(pipes),
        first,
        last - first,
        request.turns,
        profiler,
        point.ours("memory_limit"),
        match=request.inputs.get("match", ""),
        carried_profile_steps=carried[1] - carried[0],
        steps_ahead=request.steps_ahead,
        cures=list(request.job.cures),
        length_s=point.race_setup.length_s if point.race_setup else 0,
        metric=point.race_setup.metric if point.race_setup else "",
    )


def take(folder: Path) -> list[WorkerReport]:
    """Reads the reports in an attempt's folder. They move into the result, so their files go."""
    found = []
    for file in folder.glob(Path(rank_file(".", "*", "report.json")).name):
        with suppress(msgspec.DecodeError):
            found.append(msgspec.json.decode(file.read_bytes(), type=WorkerReport))
            file.unlink()
    return sorted(found, key=lambda report: report.rank)


def take_step_count(folder: Path) -> int:
    """Gives the number of steps that the slowest rank of a script took."""
    counts = []
    for file in folder.glob(Path(rank_file(".", "*", "steps")).name):
        counts.append(steps_in(file.read_bytes()))
        file.unlink()
    return min(counts, default=0)


def failures(reports: list[WorkerReport]) -> list[RankReport]:
    return [
        RankReport(each.rank, _failure(each), each.device, libraries=each.libraries)
        for each in reports
        if each.status
    ]


def _failure(report: WorkerReport) -> Failure:
    is_full = report.status == "crashed" and OUT_OF_MEMORY.search(report.reason)
    return Failure("oom" if is_full else report.status, report.reason, report.failed_at)  # type: ignore[arg-type]


def rank_reports(
    reports: list[WorkerReport],
    window: Window | None = None,
    samples_of: Callable[[Step], float] = lambda step: step.samples,
) -> list[RankReport]:
    """`samples_of` gives the samples that one rank had in a step."""
    window = window or (window_of(reports) if reports[0].steps else None)
    found = []
    for report in reports:
        further = {
            "rank": report.rank,
            "device": report.device,
            "libraries": report.libraries,
        } | report.further
        found.append(stored := msgspec.convert(further, RankReport))
        if window:
            _add_steps(stored, report, window)
            _add_work(
                stored, report, list(compress(report.timed, window.kept)), samples_of, window.more_tokens
            )
            _add_facts(stored, report)
    return found


def _add_steps(stored: RankReport, report: WorkerReport, window: Window) -> None:
    steps, before = report.steps, [False] * report.warmup
    stored.steps = series = Steps(report.warmup, [step.ms for step in steps])
    series.turns = report.turns
    if all(step.has_loss for step in steps):
        series.loss = [step.loss for step in steps]
    if report.sketches:
        series.lr = [highest for _, highest, _ in report.sketches.schedule[: len(steps)]]
    elif any(step.lr is not None for step in steps):
        series.lr = [step.lr or 0 for step in steps]
    if any(step.skipped is not None for step in steps):
        series.skipped = [bool(step.skipped) for step in steps]
    if not all(window.kept):
        series.disturbed = before + [not each for each in window.kept]
    kept = list(compress(report.timed, window.kept))
    stored.window_s = max(1e-9, (sum(step.ms for step in kept) - window.inside_ms) / 1000)
    stored.evaluation_s = sum(step.evaluation_s for step in kept) or None
    stored.chores_ms, stored.doubt_ms = window.chores_ms, window.doubt_ms


def _add_work(
    stored: RankReport,
    report: WorkerReport,
    kept: list[Step],
    samples_of: Callable[[Step], float],
    more_tokens: float,
) -> None:
    counted = sum(step.samples for step in kept)
    counts = {unit: sum(step.counts[unit] for step in kept) for unit in (kept[0].counts if kept else ())}
    flops = counts.pop("flops", None)
    counts = {unit: more_tokens * count for unit, count in counts.items()}
    if report.flops_per_step and report.gpus == 1:
        steps = counted / report.samples_with_flops if report.samples_with_flops else len(kept)
        flops = report.flops_per_step * steps
    stored.work = Work(sum(map(samples_of, kept)), flops, counts)
    stored.data_wait_s = sum(step.data_wait_s for step in kept) if report.has_loader else None


def _add_facts(stored: RankReport, report: WorkerReport) -> None:
    stored.params, stored.peak_memory_mb = report.params, report.peak_memory_mb
    stored.tensor_memory_mb = report.tensor_memory_mb
    stored.first_step_s, stored.compile_s = report.build_s + report.steps[0].ms / 1000, report.compile_s
    stored.checkpoints_s = report.checkpoints_s + [sum(step.saves_s) for step in report.timed if step.saves_s]
    stored.power_w = None if stored.checkpoints_s else report.power_w  # The GPU idles during a save.
    stored.evidence, stored.step_digest, stored.precision = (
        report.evidence,
        report.step_digest,
        report.precision,
    )
    stored.footprint, stored.leak, stored.warnings = report.footprint, report.leak, list(report.warnings)
