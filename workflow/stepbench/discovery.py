"""Finds the classes that a folder defines, so that adding one is adding a file."""

import importlib
import inspect
import pkgutil
from typing import Any


def instances(package: str, base: type) -> list[Any]:
    """One of each subclass of `base` that the package's modules define, in the order of their names."""
    folders = importlib.import_module(package).__path__
    names = sorted(f"{package}.{module.name}" for module in pkgutil.iter_modules(folders))
    return [
        kind()
        for name in names
        for _, kind in inspect.getmembers(importlib.import_module(name), inspect.isclass)
        if issubclass(kind, base) and kind is not base and kind.__module__ == name
    ]
