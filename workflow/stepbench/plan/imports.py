"""Turns a config's `imports` into one more experiment, whose jobs read files and launch nothing."""

import glob
import re
from pathlib import Path

import msgspec

from stepbench.errors import InputError, suggest
from stepbench.passes.imports import Importing
from stepbench.plan.config import ImportConfig
from stepbench.readers import REVISION
from stepbench.readers.logs.folder_files import files_of
from stepbench.records import Experiment, Import, Job, LogFields, Member, Plan, Point, digest, file_digest

NAME = "imports"


def add_imports(plan: Plan, imports: dict[str, ImportConfig]) -> None:
    if any(experiment.name == NAME for experiment in plan.experiments):
        raise InputError(f"experiments.{NAME}: the imports are listed under that name; choose another")
    experiment = Experiment(NAME, "import", "imports", [])
    plan.experiments.append(experiment)
    try:
        for name, given in imports.items():
            point = _point(plan, given)
            job = Job(f"{point.id}-import", Importing.kind, point.id)
            plan.points[point.id], plan.jobs[job.id] = point, job
            experiment.members.append(Member(name, point.id, len(experiment.members), "", [job.id]))
        for member, (name, given) in zip(experiment.members, imports.items(), strict=True):
            member.against = _find(plan, given.against, name) if given.against else None
    except InputError as error:
        raise InputError(f"imports.{name}: {error}") from None


def _point(plan: Plan, given: ImportConfig) -> Point:
    folder = Path(plan.folder)
    profiles = [name for pattern in given.profile for name in _files(folder, pattern)]
    if len(set(profiles)) < len(profiles):
        raise InputError("profile: names a file twice; give one per rank")
    if given.log and not (folder / given.log).exists():
        raise InputError(f"log: there is no file {folder / given.log}")
    source = Import(given.log, profiles, given.steps, given.ranks, given.global_batch, given.devices)
    try:
        source.fields = msgspec.convert(given.fields, LogFields)
    except msgspec.ValidationError as error:
        raise InputError(f"fields: {error}".replace("$.", "")) from None
    logs = files_of(folder / given.log) if given.log else []
    contents = [[*map(file_digest, logs)], [file_digest(folder / name) for name in profiles]]
    counts = [given.steps, given.ranks, given.global_batch, given.devices, given.fields]
    point_id = digest([REVISION, contents, counts, plan.categories, plan.max_unpacked_mb])
    values = given.model_dump(exclude_defaults=True, exclude={"against"})
    ranks = given.ranks or len(profiles) or 1
    return Point(point_id, "import", values, values, {}, ranks, 0.0, {}, source=source)


def _files(folder: Path, pattern: str) -> list[str]:
    """Lists the files that match, in numeric order, so that rank 10 follows rank 9."""
    if (folder / pattern).is_file():
        return [pattern]
    names = [name for name in glob.glob(pattern, root_dir=folder) if (folder / name).is_file()]  # noqa: PTH207
    if not names:
        raise InputError(f"profile: there is no file {folder / pattern}")
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))


def _find(plan: Plan, wanted: str, own_name: str) -> tuple[str, str]:
    """Resolves `against`: an import, a label, `experiment/label`, or an experiment, for its first point."""
    places = [(each.name, member.label) for each in plan.experiments for member in each.members]
    places.remove((NAME, own_name))
    found = (
        [
            place
            for place in places
            if place == (NAME, wanted) or wanted in ("/".join(place), " / ".join(place))
        ]
        or [place for place in places if place[1] == wanted]
        or [place for place in places if place[0] == wanted != NAME][:1]
    )
    if not found:
        known = [label if experiment == NAME else f"{experiment}/{label}" for experiment, label in places]
        raise InputError(
            f"against: no other import or point is called '{wanted}'; {suggest(wanted, known[:200])}"
        )
    if len(found) > 1:
        raise InputError(f"against: several points are called '{wanted}'; write '{'/'.join(found[0])}'")
    return found[0]
