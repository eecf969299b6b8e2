"""Lets a setting have the name of one of its class's hooks, such as `features`, or refuses the name.

On an instance such a name is the user's value. On the class it stays the hook, which `hooks` reaches.
"""

import inspect
import re
import warnings
from collections.abc import Collection, Mapping
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from stepbench.errors import InputError

Model = TypeVar("Model", bound=BaseModel)


def hooks(settings: Model) -> Model:
    """The methods and class variables of some settings, past any setting of the same name."""
    return cast(Model, _Hooks(settings))


class _Hooks:
    def __init__(self, settings: BaseModel) -> None:
        self._settings = settings

    def __getattr__(self, name: str) -> Any:
        found = getattr(type(self._settings), name)
        return found.__get__(self._settings) if inspect.isfunction(found) else found


def taken(name: str) -> InputError:
    return InputError(f"a setting cannot be called '{name}', which pydantic uses; give it another name")


def hide_hooks(cls: type[BaseModel]) -> None:
    """Before pydantic collects a class's fields: it would take a hook for the default of its namesake."""
    declared = _declared(inspect.get_annotations(cls))
    inherited = [name for base in cls.__bases__ for name in getattr(base, "__pydantic_fields__", {})]
    for name in [*declared, *inherited]:
        if name.startswith("_") or not any(hasattr(base, name) for base in cls.__bases__):
            continue
        if name.startswith("model_") and hasattr(BaseModel, name):
            raise taken(name)
        warnings.filterwarnings("ignore", re.escape(f'Field name "{name}" in "{cls.__qualname__}" shadows'))
        if name not in vars(cls):
            setattr(cls, name, PydanticUndefined)


def restore_hooks(cls: type[BaseModel]) -> None:
    for name in [name for name, value in vars(cls).items() if value is PydanticUndefined]:
        delattr(cls, name)


def repurposed(cls: type[BaseModel], base: type[BaseModel]) -> list[str]:
    """The settings of `base` that a subclass gives another kind of value, as in `env: str`."""
    return [
        name
        for name, field in base.model_fields.items()
        if (kinds := _kinds(cls.model_fields[name].annotation) if name in cls.model_fields else set())
        and kinds.isdisjoint(_kinds(field.annotation))
    ]


def _kinds(annotation: Any) -> set[str]:
    """Coarse, so that a subclass may add choices or narrow a range. Empty where it cannot tell."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _kinds(arguments[0])
    if origin in (Union, UnionType, Literal):
        members = map(type, arguments) if origin is Literal else arguments
        return {kind for member in members for kind in _kinds(member)}
    if not isinstance(plain := origin or annotation, type):
        return set()
    kinds = {"text": str, "number": int | float, "mapping": Mapping, "list": Collection}
    return set([name for name, kind in kinds.items() if issubclass(plain, kind)][:1])


def _declared(annotations: Mapping[str, Any]) -> list[str]:
    # By their text, since they may not have been evaluated.
    return [name for name, kind in annotations.items() if not re.search("ClassVar|ConfigDict", str(kind))]
