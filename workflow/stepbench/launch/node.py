"""Runs one machine's share of a comparison: it holds the GPUs, and runs one launch group after another."""

import os
import platform
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct, field

from stepbench import backends, passes, programs
from stepbench.errors import Unsupported
from stepbench.guard import short_cut
from stepbench.hardware.machine import probe
from stepbench.launch import guarding, locks, placing, ranks
from stepbench.launch.capture import Capture
from stepbench.launch.forks import Forks, ForkServerPool, fork_server_pool
from stepbench.launch.load import Load, Neighbours
from stepbench.launch.turns import take_turns
from stepbench.processes import memory
from stepbench.processes.peers import Peers
from stepbench.processes.ranks import Ending, Ranks, spawn
from stepbench.programs.base import NodeResources
from stepbench.programs.managed import RANK_PROGRAM
from stepbench.records import Failure, Machine, Point, Request
from stepbench.store import Store
from stepbench.worker import placement

_NO_SHORT_CUT = (
    "each file that it opens takes about 0.1 ms longer, and a signal may interrupt that, since the guard on "
    "files could not build its short cut; install a C compiler, and let TMPDIR name a folder without spaces "
    "from which programs may run"
)


class LaunchGroup(Struct, tag=True):
    """Holds one run, or several that are loaded together and take turns."""

    requests: list[Request]
    host_mb: float = 0
    """Gives the host memory that the runs need together."""
    node: int = 0
    address: str = ""
    """Gives the `host:port` at which several nodes meet."""


class NodeReport(Struct):
    """Says how one run went on one node."""

    machine: Machine
    host: str
    ending: Ending = Ending()
    failure: Failure | None = None
    """Holds a cause that the node knows better than its ranks."""
    profiler: str | None = None
    software: dict[str, str] = {}
    warnings: list[str] = []
    busy_gpus: list[str] = []
    """Names those of its GPUs that another process was using when the run began."""
    others_share: float | None = None
    shared_cache: bool = False
    was_loading: bool = False
    """Says whether the run ended before its first turn."""
    guard: guarding.GuardLog = field(default_factory=guarding.GuardLog)


@dataclass(frozen=True)
class _Run:
    report: NodeReport
    ranks: Ranks
    numbers: list[int]
    capture: Capture | None
    is_forked: bool


class Node(ExitStack):
    def __init__(self, machine: Machine, points: list[Point], servers: ForkServerPool | None = None) -> None:
        super().__init__()
        self._machine, self._neighbours = machine, Neighbours(machine.threads)
        self.enter_context(locks.holding([gpu for point in points for gpu in self._devices(point)[1]]))
        self._scratch = Path(self.enter_context(_scratch()))
        self._servers = servers or self.enter_context(fork_server_pool())
        self._forks = Forks(self._servers)

    def run(self, launch_group: LaunchGroup, peers: Peers | None = None) -> list[NodeReport]:
        reports = [
            NodeReport(self._devices(each.point)[0], platform.node()) for each in launch_group.requests
        ]
        self._forks.renew()
        try:
            if launch_group.host_mb > memory.free_mb():
                raise MemoryError
            with ExitStack() as cleanup:
                runs = [
                    self._prepare(*pair, launch_group, cleanup)
                    for pair in zip(launch_group.requests, reports, strict=True)
                ]
                if peers:
                    runs[0].ranks.join(peers)  # Runs on several nodes take no turns, so each is alone.
                self._conduct(runs, launch_group.requests)
        except (Unsupported, MemoryError) as error:
            for report in reports:
                report.failure = Failure(
                    "oom" if isinstance(error, MemoryError) else "unsupported", str(error)
                )
        return reports

    def _devices(self, point: Point) -> tuple[Machine, list[str]]:
        """Gives the machine as the point sees it, and the GPUs that it takes."""
        machine = self._machine
        if any(name.endswith("_VISIBLE_DEVICES") for name in point.env):
            machine = probe(machine.threads, os.environ | point.env)
        count = None if programs.of(point).starts_own_ranks else point.ranks // point.nodes
        return machine, machine.gpu_ids[:count] if point.uses_gpus(machine) else []

    def _prepare(
        self, request: Request, report: NodeReport, launch_group: LaunchGroup, cleanup: ExitStack
    ) -> _Run:
        point, machine = request.point, report.machine
        on_gpu, count = point.uses_gpus(machine), point.ranks // point.nodes
        if point.nodes > 1 and not launch_group.address:
            raise Unsupported(
                f"nodes: {point.nodes} needs `hosts`, or Slurm: `--profile slurm`, or a start under `salloc`"
            )
        if on_gpu and count > len(machine.gpus) > 0:
            raise Unsupported(f"needs {count} GPUs, and {len(machine.gpus)} can be seen")
        if request.layers and (why := guarding.obstacle(Store(Path(request.results)).scratch)):
            raise Unsupported(why)
        scratch, cache = Path(cleanup.enter_context(_scratch())), self._scratch / point.id
        cleanup.callback(_add_what_was_noted, report, scratch)
        report.shared_cache = cache.exists()
        cache.mkdir(exist_ok=True)
        by_rank = ranks.rendezvous(point.ranks, point.nodes, launch_group.node, launch_group.address)
        capture = Capture.of(request, machine, scratch)
        # It lies with the fork servers, which must have loaded it too.
        library = short_cut.build(Path(self._servers.folder)) if request.layers else None
        if request.layers and not library:
            report.warnings.append(_NO_SHORT_CUT)
        given = NodeResources(machine.threads, scratch, cache, capture.profiler if capture else None)
        launches = ranks.launches(request, by_rank, given, library)
        if capture:
            launches = {rank: capture.wrapped(launch, rank) for rank, launch in launches.items()}
            report.profiler, report.software = capture.profiler, capture.software
            if capture.why:
                report.warnings.append(capture.why)
        report.busy_gpus = list(
            filter(backends.of_vendor(machine.gpu_vendor).is_in_use, self._devices(point)[1])
        )
        # On a GPU, a rank caps its own allocator.
        program = programs.of(point)
        is_watched = program.starts_own_ranks or not on_gpu
        cap_mb = passes.of(request.job).cap_mb(point, memory.free_mb() / count) if is_watched else None
        group = cleanup.enter_context(program.supervised(launches, given, cap_mb))
        is_forked = not point.checkout and all(each.argv[:-1] == RANK_PROGRAM for each in launches.values())
        return _Run(report, group, list(launches), capture, is_forked)

    def _conduct(self, runs: list[_Run], requests: list[Request]) -> None:
        before, turns = Load.now(self._forks.cpu_s), requests[0].turns
        for run in runs:
            run.ranks.start(self._forks.start if run.is_forked else spawn)
            run.report.was_loading = bool(run.ranks.ending)
        # A GPU's run leaves most cores to others.
        on_cpu = not any(request.point.uses_gpus(self._machine) for request in requests)
        take_turns(
            [run.ranks for run in runs], turns, requests[0].job.id, self._neighbours if on_cpu else None
        )
        others_share = Load.now(self._forks.cpu_s).share_since(before)
        for run in runs:
            assert run.ranks.ending
            run.report.ending, run.report.others_share = run.ranks.ending, others_share
            if run.is_forked and self._forks.failed:
                run.report.warnings.append("torch was imported anew for it, as a fork server would not start")
            if run.capture:
                run.capture.keep(run.numbers)


def _add_what_was_noted(report: NodeReport, scratch: Path) -> None:
    """Adds what the guard, the launchers' hooks and the stand-in for srun have left after a run."""
    report.guard = guarding.collect(scratch)
    report.warnings += placing.sentences(scratch, placement.NOTES)
    if refusals := placing.sentences(scratch, placement.REFUSALS):
        report.failure = Failure("crashed", refusals[0])


def _scratch() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="stepbench-", ignore_cleanup_errors=True)
