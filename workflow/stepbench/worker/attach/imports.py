"""Acts on a module as soon as the program has imported it. It loads without torch."""

from __future__ import annotations

import functools
import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

SAVERS = {
    "torch": ("save",),
    "safetensors.torch": ("save_file",),
    "torch.distributed.checkpoint": ("save", "async_save"),
}
Run = Callable[..., Any]


class Imports:
    """Acts on a module once it has run. It stands first on `sys.meta_path`, and lets the others find it."""

    def __init__(self) -> None:
        self.before: dict[str, Callable[[], object]] = {}
        self._after: dict[str, list[Callable[[ModuleType], object]]] = {}
        self._looking: set[str] = set()
        sys.meta_path.insert(0, self)

    def around_savers(self, around: Callable[[Run, Any, Any], Any]) -> None:
        """Wraps the save functions. `around` takes the original, and its arguments by place and by name."""

        def wrap(module: ModuleType) -> None:
            for name in (name for name in SAVERS[module.__name__] if hasattr(module, name)):
                replace(module, name)(lambda save: lambda *args, **kwargs: around(save, args, kwargs))

        for module in SAVERS:
            self.after(module, wrap)

    def after(self, name: str, act: Callable[[ModuleType], object]) -> None:
        if name in sys.modules:
            act(sys.modules[name])
        else:
            self._after.setdefault(name, []).append(act)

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
                for act in self._after.pop(name, []) if module.__name__ == name else []:
                    act(module)

            loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def replace(owner: object, name: str) -> Callable[[Run], None]:
    """Decorates a function that makes a wrapper of the original."""

    def decorate(make: Run) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(make(original)))

    return decorate
