"""Finds what a job reads from earlier ones: features, a batch, a tuning file, a checkpoint."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace
from safetensors import SafetensorError, safe_open

from stepbench import passes, programs
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.measure import matches
from stepbench.passes.timing import Checkpointing, Timing
from stepbench.records import EXTRACTION, Failure, Job, Point, Request, Result, Round, Survey, file_digest
from stepbench.store import Store
from stepbench.worker.race.protocol import MOST_STEPS

_SEEDS_APART = 100_003
"""Programs add their rank or their epoch to a seed, and that must not give another run's."""


def make_request(
    stored: StoredResults, job: Job, steps: int, run: Callable[[Job], Result], round: Round | None = None
) -> Request | Failure:
    """Builds a job's request, or gives the failure of the job that should have made its input.

    `run` runs an unplanned job. `steps` stands for `steps: auto`. The caller fills in the attempt's folder.
    """
    plan, store, kind = stored.plan, stored.store, passes.of(job)
    point, batch, inputs = job.stand_in or plan.points[job.point], job.batch, dict[str, str]()
    for name, content in point.contents.items():
        # The new code's figures would be stored under the old code's id.
        if not (path := Path(plan.folder, name)).is_file() or file_digest(path) != content:
            raise InputError(f"{name} has changed since the sweep began; run the same command again")
    if point.features and (why := store.extraction_failure(point.features)):
        return Failure("crashed", why, blocked_by=EXTRACTION)
    is_slow_to_fail = bool(point.ours("startup_timeout"))
    if is_slow_to_fail and kind.rule and not kind.is_run and (failure := _of_its_first_run(stored, job)):
        return failure
    for what, earlier in job.needs.items():
        if (attempt := store.latest(plan.jobs[earlier])) is None:
            raise InputError(f"the {what} that {job.id} needs is gone; run the sweep again")
        if attempt.result.status != "ok":
            reason = f"{attempt.result.reason} (while making its {what})"
            return Failure(attempt.result.status, reason, blocked_by=earlier)
        inputs[what] = str(attempt.folder.absolute())
        if attempt.result.search:
            batch = batch or attempt.result.search.batch
    if "reference" in inputs and (failure := matches.provide(stored, job, point, inputs, run)):
        return failure
    if point.continues and kind.reads_checkpoint:
        if failure := _provide_checkpoint(stored, plan.points[point.continues], run):
            return failure
        inputs["checkpoint"] = str(store.checkpoint(point.continues).absolute())
    features = str(store.features(point.features).absolute()) if point.features else None
    is_surveyed = kind.is_run and programs.of(point).is_surveyed
    survey = _earlier_survey(stored, job) if is_surveyed else None
    if kind.is_run and point.race_setup:
        task = "race"
        resolved = _for_a_race(stored, point.resolved(batch, MOST_STEPS), round.seed if round else job.repeat)
    else:
        task = "survey" if is_surveyed and not survey else kind.task
        resolved = point.resolved(batch, min(steps, survey.most_steps) if survey else steps)
    request = Request(job, resolved, "", str(Path(plan.folder).absolute()), features, inputs, survey=survey)
    request.task = task
    request.turns, request.results = kind.turns_alone(point), str(store.root.absolute())
    if kind.looks_ahead and (first := stored.result(Timing.job(job.point, 1, {}).id)) and first.survey:
        request.steps_ahead = first.survey.steps_seen + 1  # What follows its last step may evaluate.
    if job.carries in plan.jobs and job.carries not in stored.attempts:
        request.carried = plan.jobs[job.carries]
    if point.keeps_checkpoint and kind.writes_checkpoint and not _has_checkpoint(store, point):
        request.checkpoint = str(store.checkpoint(point.id).absolute())
    return request


def _for_a_race(stored: StoredResults, point: Point, seed: int) -> Point:
    """The first seed is the program's own. All runs get the length of the first that the race has."""
    assert point.race_setup
    experiment = next(each for each in stored.plan.experiments if point.id in (m.point for m in each.members))
    firsts = (stored.result(Timing.job(each.point, 1, {}).id) for each in experiment.members)
    if curve := next((each.curve for each in firsts if each and each.curve), None):
        point.race_setup = replace(point.race_setup, length_s=curve.length_s)
    return programs.of(point).with_shifted_seed(_SEEDS_APART * (seed - 1) % 2**31)


def _earlier_survey(stored: StoredResults, job: Job) -> Survey | None:
    earlier = (stored.result(Timing.job(job.point, repeat, {}).id) for repeat in range(1, job.repeat))
    return next((result.survey for result in earlier if result and result.survey), None)


def _of_its_first_run(stored: StoredResults, job: Job) -> Failure | None:
    """Gives the failure of a script's first run, which each pass would repeat, perhaps after minutes."""
    first = None if job.stand_in else stored.result(Timing.job(job.point, 1, {}).id)
    if not (first and first.status in ("crashed", "timeout", "no_metric")):
        return None
    return Failure(first.status, "not started, since its first run failed", blocked_by=first.run_id)


def _provide_checkpoint(stored: StoredResults, source: Point, run: Callable[[Job], Result]) -> Failure | None:
    store = stored.store
    if _has_checkpoint(store, source):
        return None
    jobs = [job for job in stored.plan.jobs.values() if job.point == source.id and passes.of(job).is_run]
    ended = [attempt.result for job in jobs if (attempt := store.latest(job))]
    if not ended or any(result.status == "ok" for result in ended):
        # Checkpoints are large and get deleted. The phase runs again, and its stored timings stay.
        ended = [run(Checkpointing.job(jobs[0]))]
    if _has_checkpoint(store, source):
        return None
    last = ended[-1]
    reason = f"phase {source.phase} left no checkpoint: {last.reason}"
    if last.status == "ok":
        return Failure("crashed", reason)
    return Failure(last.status, reason, blocked_by=last.blocked_by or last.run_id)


def _has_checkpoint(store: Store, point: Point) -> bool:
    try:
        with safe_open(store.checkpoint(point.id), "np"):
            return True
    except (OSError, SafetensorError):
        return False
