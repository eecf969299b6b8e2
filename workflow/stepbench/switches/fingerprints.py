"""Tells whether a dataset has changed, without reading its data."""

from __future__ import annotations

import hashlib
import pickle
import types
from typing import Any

_MOST_ELEMENTS = 4096
"""Of a larger array, only so many elements are looked at."""


def fingerprint(value: object) -> bytes:
    """Covers all that can be reached through attributes and containers, and no global variable."""
    digest = hashlib.sha256()
    _Describer(types.SimpleNamespace(write=digest.update)).dump(value)
    return digest.digest()


class _Describer(pickle.Pickler):
    """Its output cannot be loaded. It is a pickler since that walks millions of plain values quickly."""

    def reducer_override(self, value: Any) -> Any:
        import torch

        if value is str:
            return NotImplemented
        if isinstance(value, torch.Tensor):
            return str, (id(value), 0 if value.is_inference() else value._version)
        if hasattr(type(value), "flat") and hasattr(type(value), "tobytes"):  # It is NumPy's.
            return str, (value.shape, value.flat[:: 1 + value.size // _MOST_ELEMENTS].tobytes())
        if isinstance(value, (type, types.ModuleType, types.FunctionType)):
            return str, (id(value),)
        items = iter(value) if isinstance(value, (list, tuple)) else None
        entries = iter(value.items()) if isinstance(value, dict) else None
        return str, (id(value),), getattr(value, "__dict__", None), items, entries
