"""How settings are declared.

A setting has one of four roles:

- shape: work that defines what one sample is. This is the role of a plainly declared field, so that a
  matrix gives no verdict between points that differ in it.
- work: changes what is computed, but leaves samples comparable (the batch size, the optimiser).
- switch: should change the speed and not the mathematics.
- control: changes neither, and stays out of run ids.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    model_validator,
)

Role = Literal["shape", "work", "switch", "control"]
Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


def _in_mebibytes(given: Any) -> Any:
    size = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([MGT])(?:i?B)?)?", str(given).strip(), re.IGNORECASE)
    if not size or not 16 <= (mb := float(size[1]) * 1024 ** "MGT".index((size[2] or "M").upper())) <= 2**25:
        raise ValueError(
            f"should be a size from 16M to 32T, such as 6G (a plain number is MiB), not '{given}'"
        )
    return round(mb)


def _host(name: str) -> str:
    if not re.fullmatch(r"\w[\w.@:/%\[\]-]*", name):
        raise ValueError(f"'{name}' is not a host; write a list, as in [node1, me@node2]")
    return name


Host = Annotated[str, AfterValidator(_host)]
Mebibytes = Annotated[int, BeforeValidator(_in_mebibytes)]


def _in_order(steps: tuple[int, int]) -> tuple[int, int]:
    if steps[0] >= steps[1]:
        raise ValueError("the second step must come after the first")
    return steps


StepRange = Annotated[tuple[CountOrZero, Count], AfterValidator(_in_order)]


def Switch(default: Any, description: str = "") -> Any:
    """Declares a setting that should change the speed and not the mathematics."""
    return setting("switch", default, description)


def setting(role: Role, default: Any, description: str = "", *, shared: bool = True) -> Any:
    """Declares a setting of stepbench's. `spec.Spec.follows` says what `shared` means."""
    return Field(default, description=description, json_schema_extra={"role": role, "shared": shared})


class Schema(BaseModel):
    """Refuses unknown keys, and takes a choice in any letter case."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _match_choices(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: {str(choice).casefold(): choice for choice in choices(cls, key)}.get(value.casefold(), value)
            if isinstance(value, str)
            else value
            for key, value in given.items()
        }


def choices(schema: type[BaseModel], name: str) -> list[Any]:
    return list(_literals(schema.model_fields[name].annotation)) if name in schema.model_fields else []


def _literals(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation) not in (list, dict, tuple):
        for inner in get_args(annotation):
            yield from _literals(inner)
