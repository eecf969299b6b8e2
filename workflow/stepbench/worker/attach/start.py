"""Runs as each Python of a script starts. It waits for torch to be imported, and does little before."""

from __future__ import annotations

import importlib
import os
from types import ModuleType

from stepbench.worker.attach.imports import Imports
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.protocol import HELLO, WorkerRequest

_SEED_OFFSET = 0x5EB00000
"""This offset tells our seed from one that the script has set."""


def start() -> None:
    channel, imports = LauncherChannel(WorkerRequest.from_environment()), Imports()
    seed = (channel.request.seed + _SEED_OFFSET) % 2**31
    for name in ("random", "numpy.random"):
        imports.after(name, lambda module: module.seed(seed + int(os.environ.get("RANK") or 0)))

    def attach(torch: ModuleType) -> None:
        with channel.failing_on_error():
            if not hasattr(getattr(torch, "compiler", None), "is_compiling"):
                channel.fail("unsupported", f"a script needs torch 2.3 or later, and has {torch.__version__}")
            importlib.import_module(".session", __package__).Session(channel, seed, imports)

    imports.before["torch"] = lambda: channel.say(HELLO)
    imports.after("torch", attach)
