"""Runs as each Python of a script starts. It waits for torch to be imported, and does little before."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from .line import Line
from .messages import HELLO, ORDERS, Orders

_SEED_OFFSET = 0x5EB00000
"""It tells our seed from one that the script has set."""


class _Imports:
    """The first finder. It lets the others find a module, and acts once that has run."""

    def __init__(self) -> None:
        self.before: dict[str, Callable[[], object]] = {}
        self._after: dict[str, Callable[[ModuleType], object]] = {}
        self._looking: set[str] = set()

    def after(self, name: str, act: Callable[[ModuleType], object]) -> None:
        if name in sys.modules:
            act(sys.modules[name])
        else:
            self._after[name] = act

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._after or name in self._looking:
            return None
        self._looking.add(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._looking.remove(name)
        if spec and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                self.before.pop(name, lambda: None)()
                execute(module)
                if module.__name__ == name and (act := self._after.pop(name, None)):
                    act(module)

            loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def start() -> None:
    orders, imports = Orders(**json.loads(os.environ[ORDERS])), _Imports()
    line, seed = Line(orders), (orders.seed + _SEED_OFFSET) % 2**31
    for name in ("random", "numpy.random"):
        imports.after(name, lambda module: module.seed(seed + int(os.environ.get("RANK") or 0)))

    def attach(torch: ModuleType) -> None:
        with line.guard():
            if not hasattr(getattr(torch, "compiler", None), "is_compiling"):
                line.fail("unsupported", f"a script needs torch 2.3 or later, and has {torch.__version__}")
            importlib.import_module(".session", __package__).Session(orders, line, seed, imports.after)

    imports.before["torch"] = lambda: line.say(HELLO)
    imports.after("torch", attach)
    sys.meta_path.insert(0, imports)
