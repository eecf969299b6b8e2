"""Python imports this as it starts. It leaves the path as it would have been, and runs the module it hid."""

from __future__ import annotations

import importlib
import os
import sys


def _attach() -> None:
    reads = importlib.import_module("stepbench_reads")
    script = importlib.import_module("stepbench_inside.start") if "STEPBENCH_ORDERS" in os.environ else None
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    if reads.TRACE in os.environ:
        reads.watch(os.environ[reads.TRACE])
    if script:
        script.start()

    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_attach()
