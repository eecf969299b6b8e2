"""Python imports this module as a user's program starts, since its folder comes first on PYTHONPATH.

It makes this copy of stepbench importable, starts the watch on files and the worker, and then leaves the
path as it would have been and runs the `sitecustomize` that it hid.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys


def _attach() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    package = os.path.normpath(f"{here}/../../../__init__.py")
    spec = importlib.util.spec_from_file_location("stepbench", package)
    assert spec and spec.loader
    sys.modules["stepbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stepbench"])

    from stepbench.worker.attach import file_reads

    if file_reads.TRACE in os.environ:
        file_reads.watch(os.environ[file_reads.TRACE])
    if shift := int(os.environ.get("STEPBENCH_SEED_SHIFT", 0)):
        from stepbench.worker.attach.imports import Imports
        from stepbench.worker.race.seeds import shift_all

        shift_all(Imports(), shift)
    if "STEPBENCH_WORKER_REQUEST" in os.environ:
        from stepbench.worker.attach.start import start

        start()
    elif "STEPBENCH_APPLIED_SWITCHES" in os.environ:
        from stepbench.worker.attach.start import apply_switches

        apply_switches()
    elif "STEPBENCH_HOOKS_LAUNCHERS" in os.environ:
        from stepbench.worker.attach.launchers import hook_a_command

        hook_a_command()

    ours = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)


_attach()
