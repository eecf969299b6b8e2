"""Hears of each environment variable that the user's own code reads. It loads without torch."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

_READ_FOR_THE_USER = ("omegaconf", "pydantic_settings", "environs", "decouple", "click", "typer")
"""These packages read the variables that the user's config names. Others read a terminal's, and the like."""
_STANDARD = (os.path.dirname(os.__file__) + "/", "<frozen")


def watch(note: Callable[[str], None]) -> None:
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__
    listed: list[str] = []
    """Holds the names that a copy of all variables would read next, from the end. It depends on none."""

    def __getitem__(environ: object, name: str) -> str:
        if listed and name == listed[-1]:
            listed.pop()
        elif isinstance(name, str) and _is_the_users(sys._getframe(1)):
            listed.clear()
            note(name)
        return get(environ, name)

    def __iter__(environ: object) -> Iterator[str]:
        if _is_the_users(sys._getframe(1)):
            listed[:] = list(iterate(environ))[::-1]
        return iterate(environ)

    # The compiler traces through a read of a variable, which it could not do through these.
    __getitem__._torchdynamo_inline = get  # type: ignore[attr-defined]
    kind.__getitem__, kind.__iter__ = __getitem__, __iter__


def _is_the_users(frame: FrameType | None) -> bool:
    while frame:
        _, is_installed, inside = (file := frame.f_code.co_filename).rpartition("-packages/")
        if is_installed:
            return inside.startswith(_READ_FOR_THE_USER)
        if not file.startswith(_STANDARD):
            return not frame.f_globals.get("__name__", "").startswith("stepbench.")
        frame = frame.f_back
    return False
