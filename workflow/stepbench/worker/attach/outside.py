"""Notices when a script is about to act outside this machine's files, which the guard on files cannot undo.

A survey takes a script far, and often to its end, where it may upload its model over the real one.
"""

from __future__ import annotations

import ipaddress
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from stepbench.worker.attach.imports import Imports, Run, replace

_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_HARMLESS = (
    "torch._inductor",
    "torch._dynamo",
    "triton",
    "torch.utils.data",
    "multiprocessing.resource_tracker",
    "stepbench.worker.worker",
)
"""These start compilers, fetch training data, clean up, or are ours."""
_ONLY_LOOKS = re.compile(r"((nvidia|rocm|amd)-smi|uname|lscpu|ldconfig)\b")
_LONGEST_ACTION = 32


def watch(imports: Imports, stop: Callable[[str], None]) -> None:
    """Calls `stop` with the action, before this process uses the network or starts a program."""
    heard, said = os.pipe()

    def notice(action: str) -> None:
        """Holds the caller for good. It may be any thread, or a forked child, so it tells one thread."""
        if not _is_harmless():
            os.write(said, action.encode().ljust(_LONGEST_ACTION))
            threading.Event().wait()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and not is_local(arguments[1]):
            notice("use the network")
        elif event in _STARTS_A_PROGRAM and not _ONLY_LOOKS.match(
            os.path.basename(os.fsdecode(arguments[0] or ""))
        ):
            notice("start a program")

    def listen() -> None:
        stop(os.read(heard, _LONGEST_ACTION).decode().strip())

    threading.Thread(target=listen, daemon=True).start()

    def watched(send: Run) -> Run:
        def sent(connection: Any, *args: Any, **kwargs: Any) -> Any:
            if not is_local(connection.getpeername()):
                notice("use the network")
            return send(connection, *args, **kwargs)

        return sent

    def spawning(spawn: Run) -> Run:
        def spawned(*args: Any) -> Any:
            notice("start a program")
            return spawn(*args)

        return spawned

    sys.addaudithook(hook)
    # A process that `multiprocessing` spawns raises no event here, and would not have this hook.
    imports.after("multiprocessing.util", lambda util: replace(util, "spawnv_passfds")(spawning))
    # A connection may be open since the script downloaded its model.
    for module, kind in (("socket", "socket"), ("ssl", "SSLSocket")):
        for name in ("send", "sendall"):
            imports.after(module, lambda found, k=kind, n=name: replace(getattr(found, k), n)(watched))  # type: ignore[misc]


def _is_harmless() -> bool:
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(name.startswith(_HARMLESS) for name in callers)


def is_local(address: object) -> bool:
    if not isinstance(address, tuple):  # It is the path of a Unix socket.
        return True
    try:
        return ipaddress.ip_address(address[0]).is_loopback
    except ValueError:
        return address[0] == "localhost"
