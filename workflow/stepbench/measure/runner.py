"""Runs jobs through a launcher and stores how each ended. An interrupted job stores nothing, so it reruns."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from msgspec.structs import replace

from stepbench import passes, programs, records
from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies import recording
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.launch import slurm
from stepbench.launch.launcher import Launched, Launcher
from stepbench.launch.node import LaunchGroup, NodeReport
from stepbench.measure import matches
from stepbench.measure.requests import make_request
from stepbench.passes.memory import FollowingMemory
from stepbench.passes.profile import trace_path
from stepbench.programs.base import Outcome
from stepbench.readers import figures
from stepbench.records import Failure, Job, Point, Request, Result, Round
from stepbench.store import RESULT, Attempt, Store, remove_tree
from stepbench.store.masking import masked

DEFAULT_STEPS = 20
"""`steps: auto` stands for this many until a comparison has its count."""


@dataclass(frozen=True)
class _Start:
    clock: float = field(default_factory=time.monotonic)
    time: str = field(default_factory=lambda: _now())


@dataclass
class Runner:
    stored: StoredResults
    launcher: Launcher
    steps: int = DEFAULT_STEPS
    into: Store | None = None
    """Takes the new attempts, if they are not to go to the store that they read from."""
    on_result: Callable[[Job, Result], None] = lambda job, result: None

    def run(self, job: Job, round: Round | None = None, tries: int = 2) -> Attempt:
        """Runs one job alone. A run that is killed from outside is tried once more."""
        kind, plan, store = passes.of(job), self.stored.plan, self.stored.store
        while isinstance(outcome := kind.without_ranks(job, plan, lambda job: _result(store, job)), Job):
            self.run(outcome)
        if outcome:
            return self.end(job, outcome)
        if isinstance(request := self._request(job, round), Failure):
            return self.end(job, Outcome(request))
        start, [launched] = self._launch(LaunchGroup([request]))
        if launched.was_killed and tries > 1:
            return self.run(job, round, tries - 1)
        if kind.is_capped and programs.of(request.point).shows_what_fills_memory:
            self._explain_a_full_memory(job, launched.outcome)
        matches.clean_up(self.stored, job)
        self._save_carried(request, launched, start)
        return self._save(request.job, request.point, Path(request.folder), launched, start, round)

    def run_in_turns(self, jobs: list[Job], round: Round, turns: int, host_mb: float) -> str:
        """Runs the jobs interleaved. If they cannot be loaded together, it stores nothing and gives why."""
        made = [self._request(job) for job in jobs]
        requests = [replace(request, turns=turns) for request in made if isinstance(request, Request)]
        if len(requests) < len(jobs):
            return "the input of one is missing"
        start, ended = self._launch(LaunchGroup(requests, host_mb))
        for place, launched in enumerate(ended):
            failure, was_loading = launched.outcome.failure, any(node.was_loading for node in launched.nodes)
            if failure and failure.status == "oom":
                return "they do not fit in memory together"
            if failure and failure.status == "crashed" and place and was_loading and not launched.was_killed:
                return f"one failed to load beside the others ({failure.reason})"
        share_s = (time.monotonic() - start.clock) / len(jobs)
        for request, launched in zip(requests, ended, strict=True):
            if not launched.was_killed:
                self._save(request.job, request.point, Path(request.folder), launched, start, round, share_s)
        for job in [job for job, launched in zip(jobs, ended, strict=True) if launched.was_killed]:
            self.run(job, replace(round, in_turns=False, is_split=True), tries=1)
        return ""

    def end(self, job: Job, outcome: Outcome) -> Attempt:
        """Stores the outcome of a job that started no process."""
        folder = (self.into or self.stored.store).new_attempt(job)
        return self._save(job, self.stored.plan.points[job.point], folder, Launched(outcome, []), _Start())

    def _explain_a_full_memory(self, job: Job, outcome: Outcome) -> None:
        if not (outcome.failure and outcome.failure.status == "oom"):
            return
        if isinstance(request := self._request(FollowingMemory.job(job)), Failure):
            return
        _, [again] = self._launch(LaunchGroup([request]))
        status = again.outcome.failure.status if again.outcome.failure else "ok"
        found = FollowingMemory.explanation(Path(request.folder), ran_out=status == "oom")
        if found and status in ("ok", "oom"):
            # It goes first, since all that follows an exception's name is masked as the program's own words.
            outcome.failure = replace(outcome.failure, reason=f"{found}; {outcome.failure.reason}")
        remove_tree(Path(request.folder))

    def _save_carried(self, request: Request, launched: Launched, start: _Start) -> None:
        """Stores the profile that a launch took on its way, as if that had had a launch of its own."""
        outcome, job = launched.outcome, request.carried
        if not job or outcome.failure or not all(each.has_carried_profile for each in outcome.workers):
            return
        folder = (self.into or self.stored.store).new_attempt(job).absolute()
        for each in outcome.workers:
            trace_path(Path(request.folder), each.rank).rename(trace_path(folder, each.rank))
        nodes = [replace(node, profiler=job.profiler) for node in launched.nodes]
        self._save(
            job, request.point, folder, Launched(Outcome(ranks=outcome.ranks, spent_s=0), nodes), start
        )

    def _request(self, job: Job, round: Round | None = None) -> Request | Failure:
        self.stored.store.check_room()
        return make_request(self.stored, job, self.steps, lambda earlier: self.run(earlier).result, round)

    def _launch(self, launch_group: LaunchGroup) -> tuple[_Start, list[Launched]]:
        for request in launch_group.requests:
            request.folder = str((self.into or self.stored.store).new_attempt(request.job).absolute())
        # This is the file system's clock, which also dates what the runs write.
        started_ns = Path(launch_group.requests[-1].folder).stat().st_mtime_ns
        start, ended = _Start(), self.launcher.run(launch_group)
        if any(launched.outcome.failure for launched in ended):
            self.stored.store.check_room()
            if slurm.runs(launch_group.requests[0].point) and slurm.job_is_ending():
                raise InputError("Slurm ended the job; the same command measures it again")
        if not self.into:  # `stepbench repeat` takes files as they are now.
            store, earlier = self.stored.store, [last.result for last in self.stored.attempts.values()]
            for request, launched in zip(launch_group.requests, ended, strict=True):
                recording.record(store, request, launched.files, launched.outcome, started_ns, earlier)
        return start, ended

    def _save(
        self,
        job: Job,
        point: Point,
        folder: Path,
        launched: Launched,
        start: _Start,
        round: Round | None = None,
        spent_s: float | None = None,
    ) -> Attempt:
        plan, outcome, failure = self.stored.plan, launched.outcome, launched.outcome.failure
        nodes = launched.nodes or [NodeReport(plan.machine, platform.node())]
        libraries = outcome.ranks[0].libraries if outcome.ranks else {}
        warnings = [
            *figures.warnings(outcome.ranks, outcome.figures),
            *outcome.warnings,
            *(text for node in nodes for text in node.warnings),
        ]
        if len({(node.machine.cpu, *node.machine.gpus) for node in nodes}) > 1:
            warnings.append("its nodes differ in their hardware, and the first one's is shown")
        result = Result(
            run_id=job.id,
            kind=job.kind,
            workload=point.workload,
            status=failure.status if failure else "ok",
            reason=failure.reason if failure else "",
            started=start.time,
            finished=_now(),
            asked=point.asked,
            settings=point.settings,
            in_effect=figures.evidence(outcome.ranks),
            hardware=nodes[0].machine,
            host=", ".join(node.host for node in nodes),
            software={"python": platform.python_version()} | point.software | libraries | nodes[0].software,
            inherited_env=plan.inherited_env | variables.telling(point.threads),
            command=["stepbench", "repeat", job.id],
            figures=outcome.figures,
            parity=figures.worst_parity(each.parity for each in (*outcome.ranks, outcome.log) if each),
            ranks=outcome.ranks,
            profiles=outcome.profiles,
            profiler=nodes[0].profiler,
            log=outcome.log,
            printed=outcome.printed,
            carried=outcome.carried,
            curve=outcome.curve,
            log_lines=outcome.log_lines,
            warnings=list(dict.fromkeys(warnings)),
            blocked_by=failure.blocked_by if failure else "",
            search=outcome.search,
            round=round,
            spent_s=outcome.spent_s
            if outcome.spent_s is not None
            else spent_s or time.monotonic() - start.clock,
            others_share=nodes[0].others_share,
            shared_cache=nodes[0].shared_cache,
        )
        # It is masked now, since the shell that later writes the report may lack the token that a log shows.
        result = masked(result, point)
        records.save(folder / RESULT, result)
        attempt = Attempt(
            folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder, result
        )
        self.stored.add(job, attempt)
        self.on_result(job, result)
        return attempt


def run_alone(
    stored: StoredResults, job: Job, into: Store | None = None, steps: int = DEFAULT_STEPS
) -> Attempt:
    with Launcher(stored.plan.machine, [stored.plan.points[job.point]]) as launcher:
        return Runner(stored, launcher, steps, into).run(job)


def _result(store: Store, job: Job) -> Result | None:
    return attempt.result if (attempt := store.latest(job)) else None


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")
