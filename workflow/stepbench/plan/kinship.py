"""Which points of an experiment should compute the same thing."""

from msgspec.structs import replace
from pydantic import ValidationError

from stepbench.records import Point, Values, digest
from stepbench.setting_names import hooks
from stepbench.settings import TaskSettings
from stepbench.training.settings import TrainingSettings

SPLIT = ("batch", "accumulation", "devices", "nodes", "hosts")
"""They divide a global batch."""


def maths(settings: TaskSettings) -> str:
    return digest(_of_roles(settings, "shape", "work"))


def switches(settings: TaskSettings) -> str:
    return digest(_of_roles(settings, "switch"))


def whole_batch(settings: TaskSettings) -> str:
    if not (isinstance(settings, TrainingSettings) and settings.global_batch):
        return ""
    work = _of_roles(settings, "shape", "work")
    return digest({name: value for name, value in work.items() if name not in SPLIT})


def with_switches_of(baseline: TaskSettings, settings: TaskSettings, point: Point) -> Point | None:
    """The point's work under the baseline's switches, unless the settings rule that out."""
    values = point.settings | _of_roles(baseline, "switch")
    try:
        mixed = type(settings).model_validate(values)
    except ValidationError:
        return None
    return replace(point, settings=hooks(mixed).values(), env=hooks(mixed).environment())


def _of_roles(settings: TaskSettings, *roles: str) -> Values:
    return {
        name: value for name, value in hooks(settings).values().items() if hooks(settings).role(name) in roles
    }
