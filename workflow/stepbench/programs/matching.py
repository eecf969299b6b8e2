"""Finds the same point in two sweeps."""

import functools
import re
from pathlib import Path
from typing import Any

from stepbench import programs
from stepbench.records import Plan, Point, digest
from stepbench.settings.spec import TaskSettings, role

PLACE = ("device", "machine", "hosts")
"""These settings say where a point runs."""
_ROTATING_NAME = re.compile(
    r"(?i)(^|_)(TOKEN|KEY|APIKEY|PASS|PWD|PAT|AUTH|COOKIE)($|_)|SECRET|PASSW|CREDENTIAL"
)
_ROTATING_VALUE = re.compile(r"://[^/\s]*@|\b(hf_|ghp_|github_pat_|sk-|xox[bp]-|AKIA|eyJ)[\w-]{12,}")
"""Together they find the variables that hold a token, since a new token makes no other point."""


def key(plan: Plan, point: Point) -> str:
    """Gives a digest that is equal for points of equal settings, whichever machine and release ran them.

    Our settings count only where they differ from their defaults, so that a new one changes no key.
    """
    schema, values = programs.of(point).base_settings(), dict[str, Any]()
    for name, value in point.settings.items():
        is_ours = name in schema.model_fields and name not in point.shadowed
        is_control = (role(schema, name) if is_ours else point.own_settings.get(name)) == "control"
        is_default = is_ours and value == _json_default(schema, name)
        if not (is_control or is_default or name in PLACE):
            values[name] = value
    if env := point.ours("env"):
        values["env"] = {
            name: "***" if _ROTATING_NAME.search(name) or _ROTATING_VALUE.search(value) else value
            for name, value in env.items()
        }
    phase_before = key(plan, plan.points[point.continues]) if point.continues else None
    return digest([Path(point.workload).name, values, phase_before])


@functools.cache
def _json_default(schema: type[TaskSettings], name: str) -> Any:
    default = schema.model_fields[name].default
    return list(default) if isinstance(default, tuple) else default
