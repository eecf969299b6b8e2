"""Shows a failure that is no bug as a plain message on the terminal."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stepbench.errors import InputError
from stepbench.store.masking import masked


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the process with a message, and no traceback, on bad input or a failing file system."""
    try:
        yield
    except (InputError, OSError) as error:
        print(masked(f"stepbench: {error}"), file=sys.stderr)
        raise SystemExit(2) from None
