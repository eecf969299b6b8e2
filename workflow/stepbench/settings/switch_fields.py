"""Turns switches into the fields of a settings class."""

from collections.abc import Sequence
from typing import Any

from pydantic import field_validator, model_validator

from stepbench.settings.base import TaskSettings, setting
from stepbench.switches.base import BaseSwitch


def with_switches(base: type[TaskSettings], switches: Sequence[BaseSwitch]) -> type[TaskSettings]:
    """A subclass that has these switches too. `base` lists those that it has in `_switches`."""

    def check(settings: Any) -> Any:
        for switch in switches:
            if not settings._is_taken(switch.name):
                switch.check(getattr(settings, switch.name), settings)
        return settings

    # A validator replaces an inherited one of the same name.
    namespace: dict[str, Any] = {f"_check_{base.__name__}": model_validator(mode="after")(check)}
    for switch in switches:
        namespace[switch.name] = setting("switch", switch.default, switch.description, added=switch.added)
        namespace[f"_parse_{switch.name}"] = field_validator(switch.name, mode="before")(_parser(switch))
    namespace["__annotations__"] = {switch.name: switch.values for switch in switches}
    namespace["__module__"] = base.__module__
    made: Any = type(f"{base.__name__}WithSwitches", (base,), namespace)
    made._switches = (*made._switches, *switches)
    return made


def _parser(switch: BaseSwitch) -> Any:
    def parse(cls: type[TaskSettings], given: Any) -> Any:
        return given if cls._is_taken(switch.name) else switch.parse(given)

    return classmethod(parse)
