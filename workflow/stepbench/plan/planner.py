"""Makes the plan for a config on a machine: every point, job and feature set, with its id."""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from stepbench import backends, programs
from stepbench.data.dataset import dataset_class
from stepbench.dependencies.index import DependencyIndex
from stepbench.errors import InputError, suggest
from stepbench.hardware import variables
from stepbench.launch import guarding, slurm
from stepbench.passes import PASSES
from stepbench.passes.base import PlanContext
from stepbench.plan import equivalence, identity, searches
from stepbench.plan.cards import add_cards
from stepbench.plan.code import Code
from stepbench.plan.comparisons import add_comparisons
from stepbench.plan.config import BUILT_IN_DATA, Config, ExperimentConfig
from stepbench.plan.expansion import Candidate, count_points, expand
from stepbench.plan.imports import add_imports
from stepbench.plan.places import Places, needs_the_held_job
from stepbench.records import (
    Experiment,
    FeatureSet,
    Job,
    Machine,
    Member,
    Pair,
    Plan,
    Point,
    RaceSetup,
    Values,
    digest,
)
from stepbench.settings.spec import Spec, TaskSettings
from stepbench.store import Store
from stepbench.workloads.command_line import with_roles

MAX_RUNS = 100_000


def make_plan(config: Config, machine: Machine, tag: str = "", on_slurm: bool = False) -> Plan:
    """Plans a sweep. A config with `machines` is always planned for Slurm."""
    check_size(config)
    planning = functools.partial(_make_plan, config, machine, tag, on_slurm)
    with_classes = [
        each for each in config.experiments.values() if programs.kind(each.workload).defines_settings
    ]
    if not with_classes:
        return planning()
    # To learn a class's settings its file is run, and that may write as well as any run.
    if not (why := guarding.obstacle()):
        return guarding.call(planning, config.folder)
    if all(
        each.settings.get("writes") in (guarding.EVERYTHING, [guarding.EVERYTHING]) for each in with_classes
    ):
        return planning()
    raise InputError(why)


def _make_plan(config: Config, machine: Machine, tag: str, on_slurm: bool) -> Plan:
    folder = config.folder.absolute()
    code = Code(folder)
    try:
        job = None if on_slurm or config.machines else _held_job(config, code)
        places = Places(machine, config.machines, on_slurm, folder, job)
        planner = _Planner(config, machine, places, code, tag)
        for name, experiment in config.experiments.items():
            planner.add(name, experiment)
        if config.machine_card:
            add_cards(planner.plan, places)
        if config.imports:
            add_imports(planner.plan, config.imports)
    except InputError as error:
        raise InputError(f"{config.path}: {error}") from None
    add_comparisons(planner.plan)
    return planner.plan


def _held_job(config: Config, code: Code) -> slurm.HeldJob | None:
    """Gives the Slurm job in which the sweep was started, if any point needs that job's nodes."""
    if not slurm.is_in_a_job():
        return None
    for name, experiment in config.experiments.items():
        for candidate in _candidates(name, experiment, code):
            if needs_the_held_job(candidate.spec, config.folder.absolute()):
                return slurm.held_job()
    return None


def _candidates(name: str, experiment: ExperimentConfig, code: Code) -> list[Candidate]:
    @functools.cache
    def schema_at(commit: str | None) -> type[TaskSettings]:
        try:
            return with_roles(code.workload(experiment.workload, commit).schema, experiment.roles)
        except InputError as error:
            raise InputError(f"experiments.{name}: {error}") from None

    count_points(name, experiment)
    return expand(name, experiment, lambda commit: schema_at(commit if isinstance(commit, str) else None))


def check_size(config: Config) -> None:
    try:
        _check_runs(
            sum(
                count_points(name, each) * len(each.phases or [{}]) * each.listed_runs
                for name, each in config.experiments.items()
            )
        )
    except InputError as error:
        raise InputError(f"{config.path}: {error}") from None


def _check_runs(count: int) -> None:
    if count > MAX_RUNS:
        raise InputError(f"the sweep has over {MAX_RUNS:,} runs; split it, or lower `repeats`")


class _Planner:
    def __init__(self, config: Config, machine: Machine, places: Places, code: Code, tag: str) -> None:
        self._places = places
        self._config = config
        self._folder = config.folder.absolute()
        self._contents = identity.Contents(self._folder)
        self._dependencies = DependencyIndex(Store(), self._folder)
        self._answers: dict[str, object] = {}
        self._code = code
        self._surveys: dict[tuple[str, str], tuple[Values, int]] = {}
        self.plan = Plan(
            title=config.title,
            tag=tag,
            folder=os.path.relpath(self._folder.resolve(), Path.cwd()),
            machine=machine,
            inherited_env=variables.inherited(os.environ),
            experiments=[],
            points={},
            jobs={},
            features={},
            categories=config.categories,
            max_unpacked_mb=config.max_unpacked_mb,
            config=os.path.relpath(config.path, config.folder),
        )

    def add(self, name: str, experiment: ExperimentConfig) -> None:
        where = f"experiments.{name}"
        candidates = _candidates(name, experiment, self._code)
        if experiment.skip_emulated and self._runs_on_this_cpu(candidates[0]):
            emulates = backends.of_vendor(None).emulates
            experiment = experiment.without_rungs(lambda rung: emulates(str(rung.get("precision"))))
            candidates = _candidates(name, experiment, self._code)
        if experiment.search == "auto":
            experiment = experiment.model_copy(update={"search": self._offers(where, experiment, candidates)})
            candidates = _candidates(name, experiment, self._code)
        known = {key for each in candidates for key in each.asked}
        for key in sorted(experiment.roles.keys() - known):
            raise InputError(
                f"{where}.roles: no point has the setting '{key}'; {suggest(key, sorted(known))}"
            )
        _check_runs(len(self.plan.jobs) + len(candidates) * experiment.listed_runs)
        try:
            points = list(self._points(experiment, candidates))
            members = self._members(experiment, candidates, points)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
        self.plan.experiments.append(
            Experiment(
                name,
                experiment.workload,
                experiment.layout,
                members,
                list(_pairs(candidates, points)),
                experiment.stopping_rule(),
                experiment.fail_on == "slower",
                searches.record(name, experiment, self._config) if experiment.search else None,
                experiment.race_target(),
            )
        )

    def _runs_on_this_cpu(self, candidate: Candidate) -> bool:
        spec = self._places.resolved(candidate.spec)
        return self._places.is_here(spec) and (spec.get("device") == "cpu" or not self.plan.machine.gpus)

    def _offers(self, where: str, experiment: ExperimentConfig, baselines: list[Candidate]) -> Values:
        try:
            return searches.offers(baselines, self._places, experiment)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None

    def _points(self, experiment: ExperimentConfig, candidates: list[Candidate]) -> Iterator[Point]:
        point, race_setup = None, experiment.race_setup(len(candidates))
        for candidate in candidates:
            yield (
                point := self._point(
                    experiment, candidate, point if candidate.phase > 1 else None, race_setup
                )
            )

    def _members(
        self, experiment: ExperimentConfig, candidates: list[Candidate], points: list[Point]
    ) -> list[Member]:
        members: dict[str, Member] = {}
        groups: dict[object, int] = {}
        specs: dict[str, Spec] = {}
        labels: set[str] = set()
        for candidate, point in zip(candidates, points, strict=True):
            # Variants may share an early phase, and the top rung less a switch may be another rung.
            # In a search one setting may make another idle.
            choices = candidate.alternative.choices
            may_repeat = (
                candidate.is_continued or candidate.alternative.left_out or sum(map(bool, choices)) > 1
            )
            if point.id in members and may_repeat:
                continue
            if point.id in members:
                raise InputError(
                    f"'{members[point.id].label}' and '{candidate.label}' are the same point: they "
                    "differ in no work setting or switch; remove one, or use `repeats`"
                )
            label = (
                candidate.label
                if candidate.label not in labels
                else f"{candidate.label} ({len(members) + 1})"
            )
            labels.add(label)
            spec = specs[point.id] = candidate.spec
            work = digest(spec.of_roles("shape"))
            group = work if experiment.layout == "matrix" else (candidate.cell, candidate.phase)
            if any(choices) and (group, spec.family()) not in groups:
                raise InputError(
                    f"'{label}' cannot be compared with the baseline; move that setting to `matrix`"
                )
            group_number = groups.setdefault((group, spec.family()), len(groups))
            members[point.id] = Member(
                label,
                point.id,
                group_number,
                work,
                [],
                spec.leads_family(),
                equivalence.maths(spec),
                switches=equivalence.switches(spec),
                whole_batch=equivalence.whole_batch(spec),
                sample=equivalence.sample(spec),
                choices=choices,
            )
        baselines = {member.group: member for member in reversed(members.values())}
        covered = {(member.group, member.maths, member.switches) for member in members.values()}
        for member in members.values():
            point, spec = self.plan.points[member.point], specs[member.point]
            baseline, stand_in = baselines[member.group], None
            if experiment.search:  # where no other point can be counted on to run
                covered = {(each.group, each.maths, each.switches) for each in (baseline, member)}
            if (
                experiment.parity
                and (plain := (member.group, member.maths, baseline.switches)) not in covered
            ):
                covered.add(plain)
                stand_in = self._stand_in(point, specs[baseline.point], spec)
            profilers: list[str] = list(experiment.profile)
            member.jobs = self._jobs(
                PlanContext(
                    point,
                    spec,
                    self.plan.machine,
                    experiment.listed_runs,
                    profilers,
                    experiment.parity,
                    stand_in,
                    self._answers,
                )
            )
        return list(members.values())

    def _point(
        self,
        experiment: ExperimentConfig,
        candidate: Candidate,
        phase_before: Point | None,
        race_setup: RaceSetup | None,
    ) -> Point:
        workload = experiment.workload
        program, spec = programs.kind(workload), self._places.resolved(candidate.spec)
        if (
            race_setup
            and spec.get("steps") == "auto"
            and spec.get("lr_schedule") not in (None, "none")
            and not spec.get("schedule_steps")
        ):
            raise InputError("a race with an `lr_schedule` needs a number as `steps` or `schedule_steps`")
        if race_setup and not (race_setup.metric or program.has_worker):
            raise InputError("a race of commands needs a `metric`, since a command's loss cannot be seen")
        features = self._features(spec)
        loaded = self._code.workload(workload, spec.ours.commit)
        checkout = self._code.checkout(workload, spec)
        packages = [*spec.distributions(), *loaded.packages]
        interpreter, software = self._code.environment(workload, spec, packages)
        software |= {"commit": checkout.commit} if checkout else {}
        name, contents = loaded.name, self._contents.of(spec, loaded.files, checkout)
        origin = identity.point_id(
            name,
            spec,
            features=features,
            contents=[*(content for _, content in contents), *([phase_before.id] if phase_before else [])],
            hardware=self._places.hardware(spec),
            software=software,
            inherited_env=self.plan.inherited_env,
            tag=self.plan.tag,
            race=[race_setup.metric, experiment.length] if race_setup else None,
        )
        shell = identity.shell(spec, program.runs_users_code)
        point_id = self._dependencies.current_id(origin, shell)
        point = Point(
            id=point_id,
            workload=workload,
            asked=candidate.asked,
            settings=spec.values(),
            env=spec.environment(),
            ranks=spec.ranks(),
            timeout_s=spec.ours.timeout + (race_setup.length_s if race_setup else 0),
            software=software,
            task=program.task(workload),
            argv=spec.argv(),
            readout=spec.readout(),
            own_settings={name: spec.role(name) for name in spec.own_names()},
            shadowed=dict(spec.settings._shadowed),
            features=features.name if features else None,
            continues=phase_before.id if phase_before else None,
            contents=dict(contents),
            nodes=spec.node_count(),
            hosts=self._places.hosts(spec),
            allocation=self._places.allocation(spec),
            origin=origin,
            threads=variables.thread_counts(os.environ, spec.environment()),
            shell=shell,
            checkout=checkout,
            interpreter=interpreter,
            price_per_hour=self._config.price_on(spec.ours.machine),
            peak_tflops=self._config.peaks_on(spec.ours.machine),
            writes=self._code.writes(spec),
            race_setup=race_setup,
        )
        # Experiments that share a point share its runs, under the most generous time limit.
        shared = self.plan.points.setdefault(point_id, point)
        shared.timeout_s = max(shared.timeout_s, point.timeout_s)
        if "timeout" not in shared.own_settings:
            shared.settings["timeout"] = shared.timeout_s
        shared.keeps_checkpoint |= bool(spec.get("checkpoint_every")) or candidate.is_continued
        return shared

    def _stand_in(self, point: Point, baseline: Spec, spec: Spec) -> Point | None:
        if not (mixed := equivalence.with_switches_of(baseline, self._places.resolved(spec))):
            return None
        return replace(
            point,
            settings=mixed.values(),
            env=mixed.environment(),
            argv=mixed.argv(),
            checkout=self._code.checkout(point.workload, mixed),
            interpreter=self._code.environment(point.workload, mixed, [])[0],
        )

    def _jobs(self, context: PlanContext) -> list[str]:
        jobs: dict[str, Job] = {}
        for kind in PASSES.values():
            for job in kind.plan(context):
                jobs[job.id] = job
                context.needs.update({kind.gives: job.id} if kind.gives else {})
        self.plan.jobs.update(jobs)
        return list(jobs)

    def _features(self, spec: Spec) -> FeatureSet | None:
        if (wanted := spec.features()) is None:
            return None
        name, kind, shape = wanted
        dataset = dataset_class(kind).sample() if name == "sample" else self._config.datasets.get(name)
        if dataset is None:
            raise InputError(
                f"data: unknown dataset '{name}'; {suggest(name, [*self._config.datasets, *BUILT_IN_DATA])}"
            )
        if dataset.kind != kind:
            raise InputError(f"data: '{name}' is of kind {dataset.kind}, and this workload needs {kind}")
        if (name, kind) not in self._surveys:
            try:
                self._surveys[name, kind] = dataset.survey(self._folder)
            except (InputError, OSError) as error:
                raise InputError(f"dataset '{name}': {error}") from None
        content, parts = self._surveys[name, kind]
        features_id = digest([kind, dataset.revision, content, shape])
        folder_name = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:40]}-{features_id}"
        features = FeatureSet(
            folder_name, features_id, name, kind, dataset.model_dump(mode="json"), shape, parts
        )
        features.note = dataset.sample_note if name == "sample" else ""
        return self.plan.features.setdefault(folder_name, features)


def _pairs(candidates: list[Candidate], points: list[Point]) -> Iterator[Pair]:
    highest: dict[tuple[int, int], str] = {}
    for candidate, point in zip(candidates, points, strict=True):
        place, alternative = (candidate.cell, candidate.phase), candidate.alternative
        below = highest.get(place, point.id)
        if alternative.left_out and below != point.id:
            yield Pair("left_out", alternative.left_out, below, point.id)
        elif not alternative.left_out:
            if alternative.rung and below != point.id:
                yield Pair("rung", alternative.rung, point.id, below)
            highest[place] = point.id
