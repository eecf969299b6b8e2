"""Applies switches to a script from outside."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

import torch

from stepbench import switches
from stepbench.switches.base import Run, Setup
from stepbench.worker.attach.imports import replace
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel


class SwitchInjector:
    """Attaches the switches that were asked for, and serves each of them as its `ScriptHooks`."""

    def __init__(self, watcher: Watcher, channel: LauncherChannel) -> None:
        self._watcher, self._channel = watcher, channel
        given = channel.request.switches
        values = [(switch, given.get(switch.name, switch.default)) for switch in switches.of_scripts()]
        self.setup = Setup(given, values)
        self._asked = Setup(given, [(switch, value) for switch, value in values if value != switch.default])
        for switch, value in self._asked.switches:
            switch.attach(value, self)
            watcher.on_error = self._fail

    def check_first_step(self, device: torch.device, has_loss_scale: bool) -> None:
        for switch, value in self._asked.switches:
            switch.require(value, device)
            switch.check_first_step(value, has_loss_scale)

    def wrap(self, owner: object, name: str, make: Callable[[Run], Run]) -> None:
        replace(owner, name)(make)

    def around_model_calls(self, make: Callable[[object, Run], Run]) -> None:
        """Wraps each model call. An earlier switch goes around a later one, as autocast around compile."""
        self._watcher.wrappers.insert(0, make)

    def will_compile(self) -> None:
        self._watcher.compiles()

    def refuse(self, reason: str) -> NoReturn:
        self._channel.fail("unsupported", reason)

    def _fail(self, error: Exception) -> None:
        self._channel.fail_with(switches.late_refusal(self._asked, error, []) or error)
