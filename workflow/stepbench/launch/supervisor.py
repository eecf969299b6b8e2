"""Runs one job in fresh processes and records how it ended, whatever happens to them."""

import platform
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from stepbench import masking, records
from stepbench.analysis import figures
from stepbench.errors import InputError
from stepbench.launch import diagnosis, ranks, slurm
from stepbench.launch.node import Assignment, NodeReport, run_node
from stepbench.launch.orders import make_order
from stepbench.launch.processes import Ending
from stepbench.launch.remote import run_nodes
from stepbench.launch.search import search
from stepbench.readers import imports, log_lines, metric
from stepbench.readers.logs import read_log
from stepbench.records import (
    BatchSearch,
    Failure,
    Figures,
    Job,
    Plan,
    Point,
    Profile,
    RankReport,
    Result,
    Script,
    Steps,
    TrainingLog,
)
from stepbench.store import Attempt, Store

_FULL_DISK_BYTES = 2**20


@dataclass
class _Outcome:
    ranks: list[RankReport]
    failure: Failure | None = None
    log_lines: list[str] = field(default_factory=list)
    figures: Figures | None = None
    profiles: list[Profile] = field(default_factory=list)
    log: TrainingLog | None = None
    nodes: list[NodeReport] = field(default_factory=list)
    killed: bool = False
    search: BatchSearch | None = None
    point: Point | None = None
    """As the ranks got it."""


def supervise(plan: Plan, job: Job, store: Store, into: Store | None = None, refusal: str = "") -> Attempt:
    """Features come from `store`. The attempt goes there too, unless `into` is given.

    With a `refusal` nothing starts, and the job ends as `unsupported`.

    An interrupt leaves no result, so the job runs again when the sweep is resumed.
    """
    point = plan.points[job.point]
    _refuse_if_edited(plan, point)
    for tries_left in (1, 0):
        folder, started = (into or store).new_attempt(job), _now()
        if refusal:
            outcome = _Outcome([], Failure("unsupported", refusal))
        elif job.kind == "search":
            found, failure = search(job, store, lambda trial: supervise(plan, trial, store).result)
            outcome = _Outcome([], failure, search=found)
        else:
            outcome = _import(plan, point) if point.source else _launch(plan, job, store, folder)
        if outcome.failure and point.allocation and not refusal and slurm.job_is_ending():
            raise InputError("Slurm ended the job; the same command measures it again")
        if not (outcome.killed and tries_left):
            break
    if outcome.failure and shutil.disk_usage(folder).free < _FULL_DISK_BYTES:
        raise InputError(f"the disk that holds {folder} is full; free some space and run the same command")

    shown = outcome.point or point.masked()
    libraries = outcome.ranks[0].libraries if outcome.ranks else {}
    nodes = outcome.nodes or [NodeReport(plan.machine, platform.node())]
    result = Result(
        run_id=job.id,
        kind=job.kind,
        workload=point.workload,
        status=outcome.failure.status if outcome.failure else "ok",
        reason=_without_secrets(outcome.failure.reason, point) if outcome.failure else "",
        started=started,
        finished=_now(),
        asked=shown.asked,
        settings=shown.settings,
        in_effect=figures.evidence(outcome.ranks),
        hardware=nodes[0].machine,
        host=", ".join(node.host for node in nodes),
        software={"python": platform.python_version()} | point.software | libraries | nodes[0].software,
        inherited_env=plan.inherited_env,
        command=["stepbench", "repeat", job.id],
        figures=outcome.figures,
        parity=figures.worst_parity(each.parity for each in (*outcome.ranks, outcome.log) if each),
        ranks=outcome.ranks,
        profiles=outcome.profiles,
        profiler=nodes[0].profiler,
        log=outcome.log,
        log_lines=[_without_secrets(line, point) for line in outcome.log_lines],
        warnings=[
            *figures.warnings(outcome.ranks, outcome.figures),
            *dict.fromkeys(warning for node in nodes for warning in node.warnings),
        ],
        blocked_by=outcome.failure.blocked_by if outcome.failure else "",
        search=outcome.search,
    )
    if len({(node.machine.cpu, *node.machine.gpus) for node in nodes}) > 1:
        result.warnings.append("its nodes differ in their hardware, and the first one's is shown")
    records.save(folder / "result.json", result)
    return Attempt(folder, result)


def _refuse_if_edited(plan: Plan, point: Point) -> None:
    """The new code's figures would be stored under the old code's id."""
    for name, digest in point.contents.items():
        if not (path := Path(plan.folder, name)).is_file() or records.file_digest(path) != digest:
            raise InputError(f"{name} has changed since the sweep began; run the same command again")


def _import(plan: Plan, point: Point) -> _Outcome:
    assert point.source
    try:
        log, profiles, found = imports.read(point.source, plan)
    except InputError as error:
        return _Outcome([], Failure("crashed", str(error)))
    return _Outcome([], figures=found, profiles=profiles, log=log)


def _launch(plan: Plan, job: Job, store: Store, folder: Path) -> _Outcome:
    point = plan.points[job.point]
    order = make_order(plan, job, store, lambda earlier: supervise(plan, earlier, store).result)
    if isinstance(order, Failure):
        return _Outcome([], order)
    records.save(folder / "order.json", order)
    assignment = Assignment(job, point, str(folder), plan.folder, plan.categories, plan.max_unpacked_mb)
    nodes = run_nodes(assignment, plan.machine) if point.is_remote else [run_node(assignment, plan.machine)]
    for leftover in [folder / "order.json", *folder.glob("*.safetensors")]:
        leftover.unlink()

    outcome = _Outcome(_take_reports(folder, point.ranks), nodes=nodes, point=order.point)
    logs = [ranks.log_path(folder, rank) for rank in range(point.ranks)]
    outcome.failure = next((node.failure for node in nodes if node.failure), None)
    if not outcome.failure and (endings := [node.ending for node in nodes if node.ending != Ending()]):
        outcome.failure, outcome.log_lines = diagnosis.diagnose(
            endings[0], outcome.ranks, logs, point.timeout_s
        )
        outcome.killed = diagnosis.killed_from_outside(endings[0])
        return outcome
    try:
        if not outcome.failure:
            _read_output(outcome, job, point, folder)
    except InputError as error:
        outcome.failure = Failure("crashed", str(error))
    if outcome.failure and outcome.failure.status != "no_effect" and logs[0].exists():
        outcome.log_lines = diagnosis.telling(log_lines.last_lines(logs[0]))
    return outcome


def _read_output(outcome: _Outcome, job: Job, point: Point, folder: Path) -> None:
    outcome.profiles = [profile for node in outcome.nodes for profile in node.profiles]
    if isinstance(script := point.program, Script):
        if job.kind == "run" and script.log_format:
            outcome.log = read_log(ranks.log_path(folder, 0), script.log_format)
            outcome.figures = imports.of_script(outcome.log, script)
        elif job.kind == "run":
            lines = log_lines.lines(ranks.log_path(folder, 0))
            steps = Steps(
                script.warmup_steps,
                samples_per_s=metric.read_rates(lines, script.metric, script.warmup_steps),
            )
            outcome.ranks, outcome.figures = [RankReport(0, steps=steps)], figures.of_script(steps)
    elif len(outcome.ranks) < point.ranks:
        raise InputError(
            f"only {len(outcome.ranks)} of {point.ranks} ranks reported, though all exited with 0"
        )
    elif job.kind in ("run", "checkpoint"):
        outcome.failure = figures.finding(outcome.ranks)
        if not outcome.failure or outcome.failure.status == "no_effect":
            outcome.figures = figures.of_ranks(outcome.ranks)
    elif job.steps:
        for profile, rank in zip(outcome.profiles, outcome.ranks, strict=True):
            profile.steps = job.steps[1] - job.steps[0]
            profile.step_ms = 1000 * (rank.window_s or 0) / profile.steps


def _take_reports(folder: Path, count: int) -> list[RankReport]:
    """They move into the result, so their files go."""
    reports = []
    for path in (ranks.report_path(folder, rank) for rank in range(count)):
        with suppress(FileNotFoundError, records.Damaged):
            reports.append(records.load(path, RankReport))
            path.unlink()
    return reports


def _without_secrets(text: str, point: Point) -> str:
    for name, value in point.env.items():
        if len(value) > 3 and masking.is_secret(name, value):
            text = text.replace(value, masking.MASK)
    return text


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
