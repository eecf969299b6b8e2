"""Launches a comparison's runs. Each request gets an outcome, whatever happens to the processes."""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from stepbench import passes, programs
from stepbench.dependencies import reads
from stepbench.errors import InputError
from stepbench.forwarding import failures
from stepbench.forwarding.commands import Value
from stepbench.forwarding.plans import values_given_to
from stepbench.guard.layers import Layers
from stepbench.launch import diagnosis
from stepbench.launch.forks import ForkServerPool
from stepbench.launch.guarding import RunView, is_guarded
from stepbench.launch.node import LaunchGroup, Node, NodeReport
from stepbench.launch.remote import Remote
from stepbench.processes.ranks import Ending
from stepbench.programs import worker_reports
from stepbench.programs.base import Outcome
from stepbench.readers.log_lines import last_lines
from stepbench.records import Failure, Machine, Point, RankReport, Request
from stepbench.store import log_path, remove_tree

_STARTS_AFRESH = (
    "it cannot start from the files that it made before its first step, so each launch makes them again"
)


@dataclass(frozen=True)
class Launched:
    outcome: Outcome
    nodes: list[NodeReport]
    was_killed: bool = False
    """Says whether it was killed from outside, which says nothing of the point."""
    files: reads.Reads = field(default_factory=reads.Reads)

    @property
    def failed_to_begin(self) -> bool:
        has_crashed = self.outcome.failure is not None and self.outcome.failure.status == "crashed"
        return has_crashed and not self.was_killed and not any(node.guard.has_begun for node in self.nodes)


class Launcher(ExitStack):
    """Runs launch groups. It holds all its points' devices from the first launch until it is closed."""

    def __init__(self, here: Machine, points: list[Point], servers: ForkServerPool | None = None) -> None:
        super().__init__()
        self._here, self._points, self._servers = here, points, servers
        self._node: Node | None = None
        self._remote = Remote(here, points)
        self.callback(self._remote.close)

    def run(self, launch_group: LaunchGroup) -> list[Launched]:
        """Runs a launch group. If an earlier launch's data keeps a run from starting, it retries without."""
        if simulated := [each for each in map(_simulated, launch_group.requests) if each]:
            return simulated
        views = _views(launch_group)
        ended = self._run(launch_group, views)
        suspects = [
            place for place, view in views.items() if view.starts_prepared and ended[place].failed_to_begin
        ]
        if not suspects:
            return ended
        for place in suspects:
            views[place].start_afresh(from_now_on=True)
        for request in launch_group.requests:
            remove_tree(Path(request.folder))
            Path(request.folder).mkdir()
        ended = self._run(launch_group, _views(launch_group))
        for place in suspects:
            if ended[place].failed_to_begin:  # The data was not the cause.
                views[place].start_afresh(from_now_on=False)
            else:
                ended[place].outcome.warnings.append(_STARTS_AFRESH)
        return ended

    def _run(self, launch_group: LaunchGroup, views: dict[int, RunView]) -> list[Launched]:
        with ExitStack() as stack:
            for view in views.values():
                stack.enter_context(view.laid_out())
            if launch_group.requests[0].point.is_remote:
                by_node = self._remote.run(launch_group)
            else:
                self._node = self._node or self.enter_context(Node(self._here, self._points, self._servers))
                by_node = [self._node.run(launch_group)]
            return [
                _launched(request, nodes, views[place].layers if place in views else None)
                for place, (request, *nodes) in enumerate(zip(launch_group.requests, *by_node, strict=True))
            ]


def _simulated(request: Request) -> Launched | None:
    if not (outcome := programs.of(request.point).simulate(request)):
        return None
    if not outcome.failure:
        passes.of(request.job).conclude(request, outcome)
    return Launched(outcome, [])


def _views(launch_group: LaunchGroup) -> dict[int, RunView]:
    """Gives the view of each guarded run, by its place in the group."""
    return {
        place: RunView(each) for place, each in enumerate(launch_group.requests) if is_guarded(each.point)
    }


def _launched(request: Request, nodes: list[NodeReport], layers: Layers | None) -> Launched:
    outcome, was_killed = _outcome(request, nodes)
    found = reads.take(request, layers)
    # It may never have started, and then nothing was there to watch.
    if any(node.failure or node.ending.cannot_start for node in nodes):
        found.warnings.clear()
    if found.missed and not outcome.failure:
        outcome.failure = Failure("no_effect", found.missed)
    if outcome.failure or any(each.warnings for each in outcome.ranks):
        opened = found.opened | {Path(path) for node in nodes for path in node.guard.read}
        _mask_what_the_program_said(outcome, request.point, opened, layers)
    refusals = [text for node in nodes for text in node.guard.refusals]
    outcome.warnings += [*refusals, *(text for node in nodes for text in node.guard.notes)]
    if _shared_a_gpu(outcome, nodes):
        outcome.warnings.append("another process was using a GPU when the run began")
    if outcome.failure and refusals:
        outcome.failure = Failure(outcome.failure.status, f"{refusals[0]}. Then: {outcome.failure.reason}")
    return Launched(outcome, nodes, was_killed, found)


def _shared_a_gpu(outcome: Outcome, nodes: list[NodeReport]) -> bool:
    """Says whether the run used a busy GPU. A program that does not name its GPUs may have used any."""
    busy = {gpu for node in nodes for gpu in node.busy_gpus}
    if outcome.workers and all(each.gpu_ids or each.device == "cpu" for each in outcome.workers):
        busy &= {gpu for each in outcome.workers for gpu in each.gpu_ids}
    return bool(busy)


def _mask_what_the_program_said(
    outcome: Outcome, point: Point, opened: set[Path], layers: Layers | None
) -> None:
    """Masks the run's values in its messages now, since only now are its variables and files at hand."""
    variables = (Value(name, text) for name, text in os.environ.items())
    files = (Path(layers.find(os.path.realpath(path))[0]) if layers else path for path in sorted(opened))
    hide = failures.hiding_values([*variables, *values_given_to(point)], files)
    holders: list[Outcome | RankReport] = [outcome, *outcome.ranks]
    for holder in holders:
        if failure := holder.failure:
            holder.failure = replace(failure, reason=failures.with_masked_message(failure.reason, hide))
        holder.warnings = [failures.with_masked_message(each, hide) for each in holder.warnings]
    outcome.log_lines = failures.excerpt(outcome.log_lines, hide)


def _outcome(request: Request, nodes: list[NodeReport]) -> tuple[Outcome, bool]:
    """Builds a run's outcome from its nodes' reports, and says whether it was killed from outside."""
    point, folder = request.point, Path(request.folder)
    for periodic in folder.glob("*.safetensors"):
        periodic.unlink()
    failure = next((node.failure for node in nodes if node.failure), None)
    outcome = Outcome(
        failure, workers=worker_reports.take(folder), steps_taken=worker_reports.take_step_count(folder)
    )
    logs = [log_path(folder, rank) for rank in range(point.ranks)]
    if not failure and (endings := [node.ending for node in nodes if node.ending != Ending()]):
        ending, are_nodes = diagnosis.first_cause(endings, logs), programs.of(point).starts_own_ranks
        outcome.ranks = worker_reports.failures(outcome.workers)
        outcome.failure, outcome.log_lines = diagnosis.diagnose(
            ending, outcome.ranks, logs, point.timeout_s, are_nodes
        )
        return outcome, diagnosis.killed_from_outside(ending, outcome.log_lines)
    try:
        if not failure:
            programs.of(point).collect(request, outcome)
        if not outcome.failure:
            passes.of(request.job).conclude(request, outcome)
    except InputError as error:
        outcome.failure = Failure("crashed", str(error))
    if outcome.failure and outcome.failure.status != "no_effect" and logs[0].exists():
        outcome.log_lines = diagnosis.telling(last_lines(logs[0]))
    return outcome, False
