"""The two failures that are not bugs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake in a config, a data file or a command line. The message names the cause and the cure."""


class Unsupported(Exception):
    """This machine cannot do what a setting asks. The run is recorded as `unsupported`."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest known word, or all of them."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean '{by_folded[close[0]]}'?"
    return f"choose from: {', '.join(by_folded.values())}" if by_folded else "none is defined"
