"""Reads what the store holds for a plan."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

import msgspec

from stepbench import passes
from stepbench.forwarding.plans import Forwarding
from stepbench.hardware.machine import version
from stepbench.passes.timing import Pilot, Timing
from stepbench.records import EXTRACTION, FAILURES, Experiment, Job, Member, Plan, Result, digest
from stepbench.store import Attempt, Damage, Store
from stepbench.store.masking import Secrets


@dataclass
class StoredResults:
    plan: Plan
    store: Store
    jobs: dict[str, Job] = field(default_factory=dict)
    """The plan's jobs, and the pilots and further runs that were added to them."""
    attempts: dict[str, Attempt] = field(default_factory=dict)
    """The attempt of each job that has ended, by the job's id."""
    damaged: dict[str, Damage] = field(default_factory=dict)
    _added: dict[str, list[Job]] = field(default_factory=dict)
    """The jobs that were added to the plan's, by their point's id."""

    @classmethod
    def read(cls, plan: Plan, store: Store, points: Collection[str] | None = None) -> "StoredResults":
        """Reads the results of all points, unless some are named."""
        jobs = {job.id: job for job in plan.jobs.values() if points is None or job.point in points}
        stored, begun = cls(plan, store, jobs), store.repeats()
        open_ended = {
            member.point for each in plan.experiments if each.stopping_rule.is_auto for member in each.members
        }
        added = []
        for first in [job for job in jobs.values() if isinstance(passes.of(job), Timing) and job.repeat == 1]:
            repeats = sorted(begun.get(first.point, [])) if first.point in open_ended else []
            added += [Pilot.job(first), *(Timing.job(first.point, repeat, first.needs) for repeat in repeats)]
        for job in ({job.id: job for job in added} | jobs).values():
            if found := store.look_up(job):
                stored.add(job, found)
        return stored

    def add(self, job: Job, found: Attempt | Damage) -> None:
        if job.id not in self.jobs:
            self.jobs[job.id] = job
            self._added.setdefault(job.point, []).append(job)
        if isinstance(found, Damage):
            self.damaged[job.id] = found
        else:
            self.attempts[job.id] = found
            self.damaged.pop(job.id, None)

    def result(self, job_id: str) -> Result | None:
        return self.attempts[job_id].result if job_id in self.attempts else None

    def begun(self) -> set[str]:
        """Gives the points of which a job has ended."""
        return {self.jobs[job].point for job in self.attempts}

    def in_play(self, members: list[Member]) -> list[Member]:
        """Gives the members without those that a search has not come to."""
        begun = self.begun()
        return [member for member in members if not member.is_on_demand or member.point in begun]

    def failures(self) -> list[tuple[Job, Attempt]]:
        """Lists the failed jobs, except those of a set-up that a search tried, which are findings."""
        members = [member for each in self.plan.experiments for member in each.members]
        tentative = {each.point for each in members} - {
            each.point for each in members if not each.is_on_demand
        }
        return [
            (job, last)
            for job in self.jobs.values()
            if (last := self.attempts.get(job.id))
            and last.result.status in FAILURES
            and job.point not in tentative
        ]

    def jobs_of(self, experiment: Experiment, member: Member) -> list[Job]:
        """Gives a member's planned jobs, and the added ones that have ended or are damaged."""
        planned = [self.plan.jobs[job] for job in member.jobs]
        further = self._added.get(member.point, [])
        if not experiment.stopping_rule.is_auto:
            return planned + [job for job in further if not passes.of(job).is_run]
        # Another experiment with a fixed number of repeats may list more of this point's runs.
        listed = [job for job in self._runs_listed.get(member.point, [])[1:] if job.id in self.attempts]
        return sorted([*planned, *listed, *further], key=lambda job: job.repeat)

    def due(self, retry_failed: bool = False) -> list[Job]:
        """Gives the known jobs that lack a result which still stands."""
        return [job for job in self.jobs.values() if self._is_due(job, retry_failed)]

    def without(self, folders: Collection[str]) -> "StoredResults":
        """Gives a copy in which the attempts in these folders never ended."""
        kept = {job: last for job, last in self.attempts.items() if str(last.folder) not in folders}
        return replace(self, attempts=kept)

    def stale(self, retry_failed: bool = False) -> set[str]:
        """Gives the folders of the attempts that are to be made again."""
        return {
            str(self.attempts[job.id].folder) for job in self.due(retry_failed) if job.id in self.attempts
        }

    def for_people(self) -> "StoredResults":
        """Gives a copy with only what may be forwarded. Every table, plot and page is made from one."""
        secrets = Secrets(self.plan, [last.result for last in self.attempts.values()])
        forwarding = Forwarding(secrets.mask(self.plan))
        attempts = {
            job: replace(last, result=forwarding.result(secrets.mask(last.result), self.jobs[job].point))
            for job, last in self.attempts.items()
        }
        return replace(self, plan=forwarding.plan().with_unique_labels(), attempts=attempts)

    def describe(self, job: Job, title: str = "") -> str:
        """Names the job's point, and then the job. A `title` can stand for several of the point's jobs."""
        title = title or passes.of(job).title(job)
        return f"{self._names[job.point]}, {title}" if job.point in self._names else f"{title}, {job.note}"

    def manifest(self) -> str:
        """Gives a digest that changes whenever the report would."""
        ended = {
            job: [last.folder.name, last.result.finished, last.reader] for job, last in self.attempts.items()
        }
        # Jobs get the plan from a file, where a timeout of 600 becomes 600.0.
        as_jobs_see_it = msgspec.json.decode(msgspec.json.encode(self.plan), type=Plan)
        return digest(
            [msgspec.to_builtins(as_jobs_see_it), ended, sorted(self.damaged), version("stepbench")]
        )

    @cached_property
    def _names(self) -> dict[str, str]:
        places = ((each, member) for each in reversed(self.plan.experiments) for member in each.members)
        return {member.point: f"{each.name} / {member.title or member.label}" for each, member in places}

    @cached_property
    def _runs_listed(self) -> dict[str, list[Job]]:
        listed: dict[str, list[Job]] = {}
        for job in self.plan.jobs.values():
            listed.setdefault(job.point, []).extend([job] if passes.of(job).is_run else [])
        return listed

    def _is_due(self, job: Job, retry_failed: bool) -> bool:
        if (last := self.result(job.id)) is None or (retry_failed and last.status != "ok"):
            return True
        point = self.plan.points[job.point]
        if last.blocked_by == EXTRACTION or not passes.of(job).is_current(self.attempts[job.id], point):
            return True
        if cause := self.jobs.get(last.blocked_by):
            now = self.result(cause.id)
            return self._is_due(cause, retry_failed) or (now is not None and now.status == "ok")
        limits = (
            name for name in ("timeout", "startup_timeout") if isinstance(point.settings.get(name), float)
        )
        return last.status == "timeout" and any(point.settings[name] > last.settings[name] for name in limits)


def seconds_of(result: Result) -> float:
    if result.spent_s is not None:
        return result.spent_s
    return (datetime.fromisoformat(result.finished) - datetime.fromisoformat(result.started)).total_seconds()
