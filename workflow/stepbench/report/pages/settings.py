"""Says what a setting means, from its declaration."""

from pydantic import BaseModel

from stepbench.analysis.row import Row
from stepbench.settings.spec import role

_ROLES = {
    "shape": "It defines what one sample is.",
    "work": "It changes what is computed.",
    "switch": "It should change only the speed.",
    "control": "It changes neither the work nor the speed.",
}


def meaning(name: str, row: Row) -> str:
    """Gives the description and the role of one of this point's settings."""
    if row.program.runs_users_code and name in row.point.own_settings:
        return f"A setting of your own program. {_ROLES[row.point.own_settings[name]]}"
    schema = row.program.base_settings()
    # A workload that only gives a setting another default leaves the description to its base class.
    fields = [
        base.model_fields[name]
        for base in schema.__mro__
        if issubclass(base, BaseModel) and name in base.model_fields
    ]
    if not fields:
        return "A setting that this release of stepbench does not have."
    description = next((field.description for field in fields if field.description), "")
    said = f"{description[0].upper()}{description[1:].rstrip('.')}. " if description else ""
    return said + _ROLES[role(schema, name)]
