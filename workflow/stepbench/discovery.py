"""Finds the classes that a folder defines, so that adding one is adding a file."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from typing import Any


def instances(package: str, base: type) -> list[Any]:
    """Gives an instance of each public subclass of `base` in the package, in the order of the modules."""
    folders = importlib.import_module(package).__path__
    names = sorted(f"{package}.{module.name}" for module in pkgutil.iter_modules(folders))
    return [
        kind()
        for name in names
        for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass)
        if issubclass(kind, base)
        and kind is not base
        and kind.__module__ == name
        and not kind.__name__.startswith("_")
    ]
