"""The two failures that are not bugs, and how they reach the user."""

import difflib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from stepbench.attach.stepbench_inside.messages import Unsupported as Unsupported
from stepbench.masking import masked


class InputError(ValueError):
    """A mistake in a config, a data file or a command line. The message names the cause and the cure."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest known word, or all of them."""
    by_folded = {name.casefold(): name for name in known}
    if close := difflib.get_close_matches(word.casefold(), by_folded, n=1):
        return f"did you mean '{by_folded[close[0]]}'?"
    return f"choose from: {', '.join(by_folded.values())}" if by_folded else "none is defined"


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the process with a message, and no traceback, on bad input or a failing file system."""
    try:
        yield
    except (InputError, OSError) as error:
        print(masked(f"stepbench: {error}"), file=sys.stderr)
        raise SystemExit(2) from None
