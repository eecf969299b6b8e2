"""Runs one node's share of a job."""

import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from stepbench.errors import InputError, Unsupported
from stepbench.hardware import profilers, sensors
from stepbench.hardware.machine import probe
from stepbench.launch import locks, memory, ranks
from stepbench.launch.capture import Capture
from stepbench.launch.processes import Ending, run_together
from stepbench.records import Failure, Job, Machine, Point, Profile, Rules, Script


class Assignment(Struct):
    job: Job
    point: Point
    folder: str
    """The attempt's."""
    config_folder: str
    categories: Rules
    max_unpacked_mb: int
    node: int = 0


class NodeReport(Struct):
    machine: Machine
    host: str
    ending: Ending = Ending()
    failure: Failure | None = None
    """A cause that the node knows better than its ranks."""
    profiler: str | None = None
    profiles: list[Profile] = []
    software: dict[str, str] = {}
    warnings: list[str] = []


def run_node(assignment: Assignment, machine: Machine, meet: Callable[[], str] | None = None) -> NodeReport:
    """`meet` is called once the GPUs are held, and gives the `host:port` at which several nodes meet."""
    if any(name.endswith("_VISIBLE_DEVICES") for name in assignment.point.env):
        machine = probe(machine.threads, os.environ | assignment.point.env)
    report = NodeReport(machine, platform.node())
    try:
        with tempfile.TemporaryDirectory(prefix="stepbench-", ignore_cleanup_errors=True) as scratch:
            _run(assignment, Path(scratch), report, meet)
    except Unsupported as refusal:
        report.failure = Failure("unsupported", str(refusal))
    except InputError as error:
        report.failure = Failure("crashed", str(error))
    return report


def _run(assignment: Assignment, scratch: Path, report: NodeReport, meet: Callable[[], str] | None) -> None:
    point, folder, machine = assignment.point, Path(assignment.folder), report.machine
    is_script, on_gpu = isinstance(point.program, Script), point.uses_gpus(machine)
    count = point.ranks // point.nodes
    if point.nodes > 1 and not meet:
        raise Unsupported(f"nodes: {point.nodes} needs `hosts`, or Slurm (`--profile slurm`)")
    if on_gpu and count > len(machine.gpus) > 0:
        raise Unsupported(f"needs {count} GPUs, and {len(machine.gpus)} can be seen")
    capture = _capture(assignment, scratch, report)
    gpus = machine.gpu_ids[: None if is_script else count] * on_gpu
    with locks.holding(gpus):
        address = meet() if meet else ""
        variables = ranks.rendezvous(point.ranks, point.nodes, assignment.node, address)
        launches = ranks.launches(
            point, variables, machine.threads, Path(assignment.config_folder), folder, scratch
        )
        if capture:
            launches = {rank: capture.wrapped(launch, rank) for rank, launch in launches.items()}
        if any(sensors.is_in_use(machine.gpu_vendor or "", gpu) for gpu in gpus):
            report.warnings.append("another process was using a GPU when the run began")
        # On a GPU, a rank caps its own allocator.
        cap_mb = memory.cap_mb(assignment.job, point, memory.free_mb() / count)
        report.ending = run_together(launches, point.timeout_s, cap_mb if is_script or not on_gpu else None)

    if capture:
        for rank in launches:
            capture.keep(rank)
        for rank in launches:
            capture.check_accepted(rank)
        for rank in launches if report.ending == Ending() else []:
            report.profiles += capture.read(rank, assignment.categories, assignment.max_unpacked_mb)


def _capture(assignment: Assignment, scratch: Path, report: NodeReport) -> Capture | None:
    if not (name := assignment.job.profiler):
        return None
    point = assignment.point
    is_script = isinstance(point.program, Script)
    on_gpu = point.uses_gpus(report.machine)
    why = assignment.job.note
    if name == "auto":
        name, why = profilers.choose(report.machine, on_gpu)
    report.profiler = name
    if name == "torch" and is_script:
        raise Unsupported(f"{why}, and torch's profiler cannot look inside another program")
    if name != "torch":
        if objection := profilers.objection(name, report.machine):
            raise Unsupported(objection)
        report.software[name] = profilers.version(name)
    report.warnings += [why] if why else []
    return Capture(name, Path(assignment.folder), scratch, is_script, on_gpu)
