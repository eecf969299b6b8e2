"""Implements `stepbench apply` inside a script: it attaches the switches, and measures nothing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import ModuleType
from typing import Any, NoReturn
from unittest.mock import patch

import torch
from torch import nn

from stepbench import switches
from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.switches.layers import own_forwards
from stepbench.worker.attach import batches, hooks
from stepbench.worker.attach.imports import Imports, replace

_EXPORTERS = {
    "torch.jit": ("trace", "trace_module"),
    "torch.jit._recursive": ("create_script_module",),
    "torch.onnx": ("export",),
    "torch.export": ("export",),
}
"""These functions must see the model as the script has written it."""


class AppliedSwitches:
    """Serves the switches as their `ScriptHooks`, and gives them the same calls as a measured run does."""

    def __init__(self, imports: Imports, values: dict[str, Any], receipt: str) -> None:
        """It makes the folder `receipt` once training begins."""
        self.is_busy = False
        self._asked = [(each, values[each.name]) for each in switches.of_scripts() if each.name in values]
        self._receipt, self._wrappers = receipt, list[Callable[[object, Run], Run]]()
        self._originals: list[tuple[object, str, Run]] = []
        self._thread, self._said = threading.get_ident(), set[str]()
        self._has_optimizer = self._has_begun = self._has_loss_scale = False
        self._compiles = self._is_in_a_function = self._is_exporting = False
        hooks.of_modules(self)
        replace(torch.optim.Optimizer, "__init__")(self._noting_the_thread)
        replace(torch.amp.GradScaler, "__init__")(self._noting_the_scaler)
        replace(torch.autograd, "backward")(self._checking_the_first)
        for module in _EXPORTERS:
            imports.after(module, self._spare_its_exporters)
        for switch, value in self._asked:
            switch.attach(value, self)

    def module_called(self, module: nn.Module, run: Run, args: Any, kwargs: Any) -> Any:
        is_the_compilers = self._is_in_a_function and isinstance(module, torch.fx.GraphModule)
        if not self._is_in_the_loop() or is_the_compilers or next(module.parameters(), None) is None:
            return run(*args, **kwargs)
        self.is_busy = True
        try:
            return self._wrapped(module, run)(*args, **kwargs)
        finally:
            self.is_busy = False

    def function_called(self, function: Run, args: Any, kwargs: Any) -> Any:
        if self._is_in_a_function or not self._is_in_the_loop():
            return function(*args, **kwargs)
        self._is_in_a_function = True
        try:
            return self._wrapped(function, function)(*args, **kwargs)
        finally:
            self._is_in_a_function = False

    def compiles(self) -> None:
        if not self._compiles:
            self._compiles = True
            hooks.hide_from_the_compiler()

    will_compile = compiles

    def wrap(self, owner: object, name: str, make: Callable[[Run], Run]) -> None:
        """A switch that refuses is left out of that call, since hours of training may have gone before."""

        def forgiving(original: Run) -> Run:
            changed = make(original)

            def call(*args: Any, **kwargs: Any) -> Any:
                try:
                    return changed(*args, **kwargs)
                except Unsupported as refusal:
                    self._say_once(f"a switch is skipped wherever this holds. {refusal}")
                    return original(*args, **kwargs)

            return call

        self._originals.append((owner, name, getattr(owner, name)))
        replace(owner, name)(forgiving)

    def around_model_calls(self, make: Callable[[object, Run], Run]) -> None:
        self._wrappers.insert(0, make)

    def refuse(self, reason: str) -> NoReturn:
        raise Unsupported(reason)

    def _is_in_the_loop(self) -> bool:
        """A loader's worker, a prefetching thread, an export and a backward pass may call a model too."""
        is_elsewhere = threading.get_ident() != self._thread or torch.utils.data.get_worker_info() is not None
        return not (is_elsewhere or self._is_exporting or torch._C._current_graph_task_id() != -1)

    def _wrapped(self, model: object, run: Run) -> Run:
        for wrap in self._wrappers:
            try:
                run = wrap(model, run)
            except Unsupported as refusal:
                self._say_once(f"a switch is skipped wherever this holds. {refusal}")
        return run

    def _checking_the_first(self, backward: Run) -> Run:
        def checked(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._has_begun:
                self._has_begun = True
                self._begin(next(iter(batches.tensors(tensors))).device)
            return backward(tensors, *args, **kwargs)

        return checked

    def _begin(self, device: torch.device) -> None:
        """Ends the script if a switch cannot work at all. It must not unwind, or it might save."""
        try:
            os.mkdir(self._receipt)
        except OSError:  # Another rank was first, or this is a helper that the training has started.
            return
        try:
            for switch, value in self._asked:
                switch.require(value, device)
                switch.check_first_step(value, self._has_loss_scale)
        except Unsupported as refusal:
            self._say_once(f"the script was ended before its first update. {refusal}")
            os._exit(2)

    def _spare_its_exporters(self, module: ModuleType) -> None:
        for name in _EXPORTERS[module.__name__]:
            replace(module, name)(self._without_switches)

    def _without_switches(self, export: Run) -> Run:
        def exported(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as restoring:
                if not self._is_exporting:
                    restoring.enter_context(patch.object(self, "_is_exporting", True))
                    restoring.enter_context(own_forwards())
                    for owner, name, original in reversed(self._originals):
                        restoring.enter_context(patch.object(owner, name, original))
                return export(*args, **kwargs)

        return exported

    def _noting_the_thread(self, init: Run) -> Run:
        def noted(*args: Any, **kwargs: Any) -> None:
            init(*args, **kwargs)
            if not self._has_optimizer:
                self._has_optimizer, self._thread = True, threading.get_ident()

        return noted

    def _noting_the_scaler(self, init: Run) -> Run:
        def noted(scaler: Any, *args: Any, **kwargs: Any) -> None:
            init(scaler, *args, **kwargs)
            self._has_loss_scale |= scaler.is_enabled()

        return noted

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"stepbench: {text}", file=sys.stderr, flush=True)
