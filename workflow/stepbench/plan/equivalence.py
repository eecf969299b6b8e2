"""Which points of an experiment should compute the same thing."""

from pydantic import ValidationError

from stepbench.records import Values, digest
from stepbench.settings.base import TaskSettings
from stepbench.settings.names import hooks
from stepbench.settings.training import TrainingSettings

SPLIT = ("batch", "accumulation", "devices", "nodes", "hosts")
"""They divide a global batch."""


def maths(settings: TaskSettings) -> str:
    return digest(_of_roles(settings, "shape", "work"))


def switches(settings: TaskSettings) -> str:
    return digest(_of_roles(settings, "switch"))


def sample(settings: TaskSettings) -> str:
    shape = {name: value for name, value in _of_roles(settings, "shape").items() if name not in SPLIT}
    return digest([shape, hooks(settings).family()])


def whole_batch(settings: TaskSettings) -> str:
    if not (isinstance(settings, TrainingSettings) and settings.global_batch):
        return ""
    work = _of_roles(settings, "shape", "work")
    return digest({name: value for name, value in work.items() if name not in SPLIT})


def with_switches_of(baseline: TaskSettings, settings: TaskSettings) -> TaskSettings | None:
    """Its work under the baseline's switches, unless the settings rule that out."""
    try:
        return type(settings).model_validate(hooks(settings).values() | _of_roles(baseline, "switch"))
    except ValidationError:
        return None


def _of_roles(settings: TaskSettings, *roles: str) -> Values:
    return {
        name: value
        for name, value in hooks(settings).values().items()
        if hooks(settings).role_of(name) in roles
    }
