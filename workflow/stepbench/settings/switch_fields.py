"""Turns switches into the fields of a settings class."""

import functools
import operator
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from stepbench.settings.base import setting
from stepbench.settings.spec import TaskSettings
from stepbench.switches.base import BaseSwitch


def with_switches(base: type[TaskSettings], switches: Iterable[BaseSwitch]) -> Any:
    """Gives a subclass that has these switches too."""
    namespace: dict[str, Any] = {"__annotations__": {}, "__module__": base.__module__}
    for switch in switches:
        namespace[switch.name] = setting("switch", switch.default, switch.description)
        namespace["__annotations__"][switch.name] = Annotated[_type_of(switch), BeforeValidator(switch.parse)]
    return type(f"{base.__name__}WithSwitches", (base,), namespace)


def _type_of(switch: BaseSwitch) -> Any:
    kinds: list[Any] = []
    if any(isinstance(each, bool) for each in switch.choices):
        kinds.append(bool)
    if texts := tuple(each for each in switch.choices if isinstance(each, str)):
        kinds.append(Literal[texts])
    if numbers := switch.numbers:
        kinds.append(Annotated[numbers.kind, Field(ge=numbers.ge, gt=numbers.gt, le=numbers.le)])
    if None in switch.choices:
        kinds.append(None)
    return functools.reduce(operator.or_, kinds)
