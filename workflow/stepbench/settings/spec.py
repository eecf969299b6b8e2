"""The settings that every workload shares, and the `Spec` that tells stepbench what they mean."""

import functools
import inspect
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PrivateAttr,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from stepbench.records import Point, Readout, Values
from stepbench.settings import names
from stepbench.settings.base import Host, Mebibytes, Role, Schema, Switch, Text, choices, setting
from stepbench.switches.base import BaseSwitch, Place


def _as_a_list(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


_ONE_OR_MANY = BeforeValidator(_as_a_list)


class TaskSettings(Schema):
    """Holds the settings of any workload, and nothing else, so that a user's setting may have any name.

    What stepbench must know about them is in their `Spec`.
    """

    _shadowed: Values = PrivateAttr(default_factory=dict)
    """Has our own value for each of our settings whose name the workload has taken."""

    env: dict[Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")], Text] = Switch(
        {}, "environment variables for the run"
    )
    sources: Annotated[list[Text], _ONE_OR_MANY] = setting(
        "control", [], "globs of further files; editing one causes new runs"
    )
    timeout: Annotated[float, Field(gt=0, le=30 * 86400)] = setting(
        "control", 3600.0, "seconds after which a run is killed"
    )
    memory_limit: Mebibytes | None = setting(
        "work", None, "caps each rank's GPU memory, or else host memory; as `6G` or in MiB"
    )
    machine: Text | None = setting("work", None, "on Slurm: a name under `machines`")
    hosts: Annotated[list[Host], _ONE_OR_MANY] = setting(
        "work", [], "hosts to run on over ssh, without Slurm"
    )
    commit: Text | None = setting(
        "switch", None, "runs your code as it is at that git revision", shared=False
    )
    python: Text | None = setting(
        "switch", None, "the interpreter or folder of another Python environment", shared=False
    )
    writes: Annotated[list[Text], _ONE_OR_MANY] = setting(
        "work", [], "folders that a run may really change; `/` is all", shared=False
    )

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        names.hide_attributes(cls)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        names.restore_attributes(cls)

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        spec(self).resolve()
        return self


class Spec:
    """Answers stepbench's questions about one point's settings. A workload registers a subclass with `spec`.

    A workload may claim the name of one of our settings, by declaring it again or by using it in a
    placeholder. The workload then gets its own value, and `follows` decides whether ours has that value too.
    """

    base: ClassVar[type[TaskSettings]] = TaskSettings
    """Declares the settings that are stepbench's."""
    revision = 1
    """Raise it whenever a change alters what is timed."""
    alternatives: ClassVar[tuple[tuple[str, ...], ...]] = ()
    """Lists the sets of settings that say one thing in different ways, of which only one may be given."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        """Has the settings as the workload sees them."""
        shadowed = settings._shadowed
        self.ours = settings.model_copy(update=shadowed) if shadowed else settings
        """Has them as stepbench acts on them."""

    @classmethod
    def follows(cls, name: str, value: Any) -> bool:
        """Ours follows if it is `shared` and accepts the value. Otherwise it keeps its default."""
        return bool(_marks(cls.base, name).get("shared")) and _accepts(cls.base, name, value)

    def resolve(self) -> None:
        """Runs once the fields are valid. It settles which names are taken, and then `derive`s."""
        settings = self.settings
        schema: Any = type(settings)
        for name in declared_again(schema, self.base):
            if not self.follows(name, getattr(settings, name)):
                settings._shadowed[name] = self.base.model_fields[name].get_default()
        resolved = type(self)(settings)
        resolved.derive()
        if settings._shadowed:
            self._assign(settings, vars(resolved.ours))

    def derive(self) -> None:
        """Checks `ours` against each other, and fills in those that follow from others."""

    def updated(self, values: Values) -> "Spec":
        """Gives a copy in which these settings of ours have new values."""
        copy = self.settings.model_copy()
        copy._shadowed = dict(copy._shadowed)
        self._assign(copy, values)
        return spec(copy)

    @staticmethod
    def _assign(settings: TaskSettings, values: Values) -> None:
        shadowed = settings._shadowed
        for name, value in values.items():
            (shadowed if name in shadowed else vars(settings))[name] = value

    def get(self, name: str) -> Any:
        """Gives our setting of that name, or None if such a workload lacks it."""
        return getattr(self.ours, name) if name in self.base.model_fields else None

    def values(self) -> Values:
        return self.settings.model_dump(mode="json", warnings=False)

    def role(self, name: str) -> Role:
        return role(self.settings.__class__, name)

    def of_roles(self, *roles: Role) -> Values:
        return {name: value for name, value in self.values().items() if self.role(name) in roles}

    def own_names(self) -> Collection[str]:
        """Names the settings that the workload has added or taken."""
        added = [name for name in type(self.settings).model_fields if name not in self.base.model_fields]
        return [*added, *self.settings._shadowed]

    def offered_switches(self) -> Collection[BaseSwitch]:
        """Gives the built-in switches that such a workload has."""
        return ()

    def worth_trying(self, name: str, place: Place) -> list[Any]:
        """Gives the values that `search: auto` takes for a switch."""
        for switch in self.offered_switches():
            if switch.name == name and name not in self.settings._shadowed:
                return switch.worth_trying(place)
        now = self.values()[name]
        return [not now] if isinstance(now, bool) else choices(type(self.settings), name)

    def family(self) -> str:
        """Points of different families are never compared, not even as variants."""
        return ""

    def leads_family(self) -> bool:
        return False

    def distributions(self) -> tuple[str, ...]:
        """Names the packages whose version enters the run id."""
        return ()

    def wants_the_largest_batch(self) -> bool:
        return self.get("batch") == "max"

    def node_count(self) -> int:
        return 1

    def ranks(self) -> int:
        return 1

    def environment(self) -> dict[str, str]:
        return dict(self.ours.env)

    def argv(self) -> list[str]:
        """Gives the user's command line, for a workload that has one."""
        return []

    def readout(self) -> Readout | None:
        """Says how to read a figure from its output, for a workload that prints its own."""
        return None

    def files(self, folder: Path) -> list[Path]:
        """Gives the files, beside `sources`, whose content enters the run id."""
        return []

    def profiled_steps(self) -> tuple[int, int] | None:
        """Gives None where its steps cannot be seen, as `probed_steps` does."""
        return None

    def probed_steps(self) -> int | None:
        return None

    def features(self) -> tuple[str, str, Values] | None:
        """Gives the dataset's name, the kind that it must be, and the shape to extract it in."""
        return None


spec = functools.singledispatch(Spec)
"""Gives the `Spec` of some settings: the one that is registered for their class, or for its nearest base."""


def spec_class(schema: type[TaskSettings]) -> type[Spec]:
    found: Any = spec.dispatch(schema)
    return found


def of_point(schema: type[TaskSettings], point: Point) -> Spec:
    """Rebuilds it in a rank, with what planning has settled for the names that are taken."""
    return spec(schema.model_validate(point.settings)).updated(point.shadowed)


@functools.cache
def role(schema: type[TaskSettings], name: str) -> Role:
    """A class that only gives a setting another default keeps its role."""
    if name not in schema.model_fields:
        return "work"
    field, ours = schema.model_fields[name], spec_class(schema).base.model_fields.get(name)
    is_another_setting = ours and not (
        _marks(spec_class(schema).base, name).get("shared")
        and (
            field.is_required()
            or type(field.default) is type(ours.default)
            or _accepts(spec_class(schema).base, name, field.default)
        )
    )
    for each in schema.__mro__[: 1 if is_another_setting else None]:
        if issubclass(each, TaskSettings) and (marks := _marks(each, name)):
            return marks["role"]
    return "shape"


def _marks(schema: type[BaseModel], name: str) -> dict[str, Any]:
    field = schema.model_fields.get(name)
    return field.json_schema_extra if field and isinstance(field.json_schema_extra, dict) else {}


@functools.cache
def declared_again(schema: type[TaskSettings], base: type[TaskSettings]) -> set[str]:
    below = schema.__mro__[: schema.__mro__.index(base)]
    return {name for each in below for name in inspect.get_annotations(each) if name in base.model_fields}


def _accepts(schema: type[BaseModel], name: str, value: Any) -> bool:
    try:
        _validator(schema, name).validate_python(value)
    except ValidationError:
        return False
    return True


@functools.cache
def _validator(schema: type[BaseModel], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(schema.model_fields[name].rebuild_annotation())
