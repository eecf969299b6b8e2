"""Hooks the launchers in a `command` on several nodes, which has no worker to do that.

Its folder comes before that of our usual `sitecustomize`, which it runs first to make stepbench importable.
"""

import importlib
import os
import sys


def _attach() -> None:
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    del sys.modules[__name__]
    importlib.import_module(__name__)

    from stepbench.worker.attach.imports import Imports
    from stepbench.worker.attach.launchers import LauncherHooks
    from stepbench.worker.placement import Placement

    LauncherHooks(Placement.from_environment()).install(Imports())


_attach()
