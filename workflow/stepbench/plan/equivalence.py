"""Tells which points of an experiment should compute the same thing."""

from pydantic import ValidationError

from stepbench.records import Values, digest
from stepbench.settings.spec import Spec
from stepbench.settings.spec import spec as spec_of

SPLIT = ("batch", "accumulation", "devices", "nodes", "hosts")
"""These settings divide a global batch."""


def maths(spec: Spec) -> str:
    return digest(spec.of_roles("shape", "work"))


def switches(spec: Spec) -> str:
    return digest(spec.of_roles("switch"))


def sample(spec: Spec) -> str:
    return digest([_however_split(spec.of_roles("shape")), spec.family()])


def whole_batch(spec: Spec) -> str:
    return digest(_however_split(spec.of_roles("shape", "work"))) if spec.get("global_batch") else ""


def with_switches_of(baseline: Spec, spec: Spec) -> Spec | None:
    """Gives a point's work under the baseline's switches, or None if the settings rule that out."""
    try:
        return spec_of(type(spec.settings).model_validate(spec.values() | baseline.of_roles("switch")))
    except ValidationError:
        return None


def _however_split(values: Values) -> Values:
    return {name: value for name, value in values.items() if name not in SPLIT}
