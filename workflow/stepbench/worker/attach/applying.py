"""Implements `stepbench apply` inside a script: it attaches the switches, and measures nothing."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import torch
from torch import nn

from stepbench import switches
from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.worker.attach import hooks
from stepbench.worker.attach.imports import replace


class AppliedSwitches:
    """Serves the switches as their `ScriptHooks`, and gives them the same calls as a measured run does."""

    def __init__(self, values: dict[str, Any], receipt: str) -> None:
        """It makes the folder `receipt` once training begins."""
        self.is_busy = False
        self._asked = [(each, values[each.name]) for each in switches.of_scripts() if each.name in values]
        self._receipt, self._wrappers = receipt, list[Callable[[object, Run], Run]]()
        self._thread: int | None = None
        self._has_loss_scale = self._compiles = self._is_in_a_function = False
        self._said: set[str] = set()
        hooks.of_modules(self)
        replace(torch.amp.GradScaler, "__init__")(self._noting_the_scaler)
        for switch, value in self._asked:
            switch.attach(value, self)

    def module_called(self, module: nn.Module, run: Run, args: Any, kwargs: Any) -> Any:
        is_in_backward = torch._C._current_graph_task_id() != -1
        is_the_compilers = self._is_in_a_function and isinstance(module, torch.fx.GraphModule)
        weight = next(module.parameters(), None)
        if weight is None or is_in_backward or is_the_compilers or not self._is_training_thread():
            return run(*args, **kwargs)
        self.is_busy = True
        try:
            return self._wrapped(module, run, weight.device)(*args, **kwargs)
        finally:
            self.is_busy = False

    def function_called(self, function: Run, args: Any, kwargs: Any) -> Any:
        if self._is_in_a_function or not self._is_training_thread():
            return function(*args, **kwargs)
        device = torch.device("cuda" if torch.cuda.is_initialized() else "cpu")
        self._is_in_a_function = True
        try:
            return self._wrapped(function, function, device)(*args, **kwargs)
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
                    self._say_once(f"a switch is left out of one call. {refusal}")
                    return original(*args, **kwargs)

            return call

        replace(owner, name)(forgiving)

    def around_model_calls(self, make: Callable[[object, Run], Run]) -> None:
        self._wrappers.insert(0, make)

    def refuse(self, reason: str) -> NoReturn:
        raise Unsupported(reason)

    def _is_training_thread(self) -> bool:
        """A loader's worker or a prefetching thread may call a model too."""
        is_main = threading.current_thread() is threading.main_thread()
        is_ours = (
            threading.get_ident() == self._thread if self._thread else is_main or torch.is_grad_enabled()
        )
        return is_ours and torch.utils.data.get_worker_info() is None

    def _wrapped(self, model: object, run: Run, device: torch.device) -> Run:
        if not self._thread and torch.is_grad_enabled():
            self._thread = threading.get_ident()
            self._begin(device)
        for wrap in self._wrappers:
            try:
                run = wrap(model, run)
            except Unsupported as refusal:
                self._say_once(f"a switch is left out of one model. {refusal}")
        return run

    def _begin(self, device: torch.device) -> None:
        """Ends the script if a switch cannot work at all. It must not unwind, or it might save."""
        with suppress(OSError):  # Another rank was first.
            os.mkdir(self._receipt)
        try:
            for switch, value in self._asked:
                switch.require(value, device)
                switch.check_first_step(value, self._has_loss_scale)
        except Unsupported as refusal:
            self._say_once(f"the training was not begun. {refusal}")
            os._exit(2)

    def _noting_the_scaler(self, init: Run) -> Run:
        def noted(scaler: Any, *args: Any, **kwargs: Any) -> None:
            init(scaler, *args, **kwargs)
            self._has_loss_scale |= scaler.is_enabled()

        return noted

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            print(f"stepbench: {text}", file=sys.stderr, flush=True)
