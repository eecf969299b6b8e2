"""Learns the status with which Python is about to exit, which it does not tell an `atexit` handler.

The launcher cannot wait for the process to exit, since whatever started it would then go on.
"""

from __future__ import annotations

import ctypes
import gc
import sys
from typing import Any, NoReturn

from stepbench.worker.attach.imports import replace


class ExitStatus:
    """Watches `SystemExit.code`, from which the interpreter takes the status once no handler is left."""

    def __init__(self) -> None:
        self._code: object = None
        (attributes,) = gc.get_referents(vars(SystemExit))  # A built-in class refuses `setattr`.
        slot = attributes["code"]

        def read(error: SystemExit) -> Any:
            code = slot.__get__(error)
            if sys._getframe().f_back is None:  # Any other reader is Python code that has caught it.
                self._code = code
            return code

        attributes["code"] = property(read, slot.__set__, slot.__delete__)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(SystemExit))
        replace(sys, "exit")(lambda _: _exit)

    @property
    def error(self) -> Exception | None:
        return error_of(self._code)


def error_of(code: object) -> Exception | None:
    """Describes an exit whose status is not 0. Any code but None and a number gives the status 1."""
    is_success = code is None or (isinstance(code, int) and code % 256 == 0)
    return None if is_success else RuntimeError(code)


def _exit(status: object = None) -> NoReturn:
    """Before Python 3.12, `sys.exit` may end the process without making a `SystemExit` to watch."""
    raise SystemExit(status)
