"""Lets a setting have the name of one of pydantic's own attributes, such as `schema`, or refuses the name."""

import inspect
import re
import warnings
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from stepbench.errors import InputError


def taken(name: str) -> InputError:
    return InputError(f"a setting cannot be called '{name}', which pydantic uses; give it another name")


def hide_attributes(cls: type[BaseModel]) -> None:
    """Keeps pydantic from taking an attribute for the default of the setting of that name."""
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


def restore_attributes(cls: type[BaseModel]) -> None:
    for name in [name for name, value in vars(cls).items() if value is PydanticUndefined]:
        delattr(cls, name)


def _declared(annotations: Mapping[str, Any]) -> list[str]:
    # By their text, since they may not have been evaluated.
    return [name for name, kind in annotations.items() if not re.search("ClassVar|ConfigDict", str(kind))]
