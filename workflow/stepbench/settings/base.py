"""How settings are declared, and those that every workload shares.

A setting has one of four roles:

- shape: work that defines what one sample is. This is the role of a plainly declared field, so that a
  matrix gives no verdict between points that differ in it.
- work: changes what is computed, but leaves samples comparable (the batch size, the optimiser).
- switch: should change the speed and not the mathematics.
- control: changes neither, and stays out of run ids.
"""

import functools
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.fields import FieldInfo

from stepbench.records import Script, Values
from stepbench.settings import names
from stepbench.settings.names import hooks

Role = Literal["shape", "work", "switch", "control"]
LATER_NAMES = ("commit", "python", "writes")
"""Earlier releases left these names to the user, whose they stay wherever a workload has one."""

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


def setting(role: Role, default: Any, description: str = "", *, added: bool = False) -> Any:
    """`added` is for a setting that a release lacked: at its default it stays out of run ids."""
    return Field(default, description=description, json_schema_extra={"role": role, "added": added})


class Schema(BaseModel):
    """Refuses unknown keys, and takes a choice in any letter case."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, protected_namespaces=(), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _match_choices(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {
            key: {str(choice).casefold(): choice for choice in cls.choices(key)}.get(value.casefold(), value)
            if isinstance(value, str)
            else value
            for key, value in given.items()
        }

    @classmethod
    def choices(cls, name: str) -> list[Any]:
        return list(_literals(cls.model_fields[name].annotation)) if name in cls.model_fields else []


class TaskSettings(Schema):
    """The settings of any workload, and all that planning needs to know about it.

    A user's setting may share a name with any method or class variable, so reach those through `hooks`.
    """

    revision: ClassVar[int] = 1
    """Raise it whenever a change alters what is timed."""
    packages: ClassVar[tuple[str, ...]] = ()
    """Distributions whose version enters the run id."""
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Sets of settings that say one thing in different ways, of which only one may be given."""

    env: dict[Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")], Text] = Switch(
        {}, "environment variables for the run"
    )
    sources: list[Text] = setting("control", [], "globs of further files whose edit makes a new run")
    timeout: Annotated[float, Field(gt=0, le=30 * 86400)] = setting(
        "control", 3600.0, "seconds after which a run is ended"
    )
    memory_limit: Mebibytes | None = setting(
        "work", None, "for each rank, as `6G` or in MiB: of its GPU, else of the host", added=True
    )
    machine: Text | None = setting("work", None, "on Slurm: a name under `machines`", added=True)
    hosts: list[Host] = setting("work", [], "without Slurm: where the ranks run, over ssh", added=True)
    commit: Text | None = setting("switch", None, "runs your code as it is at that git revision", added=True)
    python: Text | None = setting("switch", None, "the interpreter of another environment", added=True)
    writes: list[Text] = setting("work", [], "folders that a run may really change; `/` is all", added=True)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        names.hide_hooks(cls)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        names.restore_hooks(cls)

    @field_validator("sources", "hosts", "writes", mode="before")
    @classmethod
    def _one_or_many(cls, given: Any, info: ValidationInfo) -> Any:
        return [given] if isinstance(given, str) and not cls._is_taken(info.field_name or "") else given

    @classmethod
    def role(cls, name: str) -> Role:
        role: Role = cls._marks(name).get("role", "shape" if name in cls.model_fields else "work")
        return role

    def role_of(self, name: str) -> Role:
        return type(self).role(name)

    def ours(self, name: str) -> Any:
        """The value of a setting in LATER_NAMES, unless the workload has its own setting of that name."""
        return None if self._is_taken(name) else getattr(self, name)

    @classmethod
    def _is_taken(cls, name: str) -> bool:
        below = cls.__mro__[: cls.__mro__.index(TaskSettings)]
        return name in LATER_NAMES and any(name in inspect.get_annotations(each) for each in below)

    @classmethod
    @functools.cache
    def _marks(cls, name: str) -> dict[str, Any]:
        # A subclass that only gives a setting another default keeps its role.
        for base in cls.__mro__[: 1 if cls._is_taken(name) else None]:
            field: FieldInfo | None = vars(base).get("__pydantic_fields__", {}).get(name)
            if field and isinstance(field.json_schema_extra, dict):
                return dict(field.json_schema_extra)
        return {}

    def values(self) -> Values:
        return self.model_dump(mode="json")

    def identity(self) -> Values:
        """The settings that enter the run id."""
        return {
            name: value
            for name, value in hooks(self).values().items()
            if hooks(self).role_of(name) != "control"
            and not (self._marks(name).get("added") and value == type(self).model_fields[name].default)
        }

    def shape(self) -> Values:
        return {
            name: value
            for name, value in hooks(self).values().items()
            if hooks(self).role_of(name) == "shape"
        }

    def family(self) -> str:
        """Points of different families are never compared, not even as variants."""
        return ""

    def leads_family(self) -> bool:
        return False

    def worth_trying(self, name: str) -> list[Any]:
        """The values that `search: auto` takes, for a switch of the workload's own."""
        return type(self).choices(name)

    def distributions(self) -> tuple[str, ...]:
        return hooks(self).packages

    def node_count(self) -> int:
        return 1

    def ranks(self) -> int:
        return 1

    def environment(self) -> dict[str, str]:
        return dict(self.env)

    def script(self) -> Script | None:
        """The program to run in place of the workload's task."""
        return None

    def files(self, folder: Path) -> list[Path]:
        """Files, beside `sources`, whose content enters the run id."""
        return []

    def profiled_steps(self) -> tuple[int, int] | None:
        """None where its steps cannot be seen, like `probed_steps`."""
        return None

    def probed_steps(self) -> int | None:
        return None

    def features(self) -> tuple[str, str, Values] | None:
        """The dataset's name, the kind it must be, and the shape to extract it in."""
        return None


def _literals(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    elif get_origin(annotation) not in (list, dict, tuple):
        for inner in get_args(annotation):
            yield from _literals(inner)
