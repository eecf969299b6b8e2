"""Finds a script's weights and updates for a parity pass."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.switches.trace import OperatorTrace
from stepbench.worker.attach import models
from stepbench.worker.attach.step_finder import Call, device_of
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.operators import tracing
from stepbench.worker.parity.recorder import ParityRecorder, StepSums
from stepbench.worker.parity.sketch import BINS, histogram
from stepbench.worker.parity.stand_ins import generator_states


class ScriptProbe:
    """Tells the recorder of a script's updates. `ScriptTrail` and `AnchoredProbe` derive from it."""

    def __init__(self, watcher: Watcher, channel: LauncherChannel, parity: ParityRecorder) -> None:
        """It must be made before the script has imported any of torch's functions by name."""
        self._watcher, self._channel, self._parity = watcher, channel, parity
        self._open: StepSums | None = None
        """While an optimiser works, this holds the sums of its step."""
        self._updates = Counter[object]()
        watcher.needs_every_update = True
        watcher.finder.fingerprint = self._fingerprint
        watcher.before_update, watcher.after_update = self._before, self._after
        watcher.on_compile, watcher.on_error = self._compiles, watcher.on_error or channel.fail_with
        watcher.wrappers.append(self._noting)

    def step(self, number: int) -> Generator[None, None, bool]:
        parity = self._parity
        if number == 2 and not parity.is_twin:
            with tracing(trace := OperatorTrace()):
                yield
            self._channel.report.precision = _coarsest_type(trace, self._watcher.recorder.device)
        else:
            yield
        if self._watcher.finder.last.skipped:
            if not self._goes_on_after_an_overflow(number):
                return False
        elif not (parity.weights and parity.this_step.has_update):
            raise Unsupported("its update is hidden inside compiled code")
        if not parity.weights:
            self._find_weights()
        batches = self._histograms_of_the_step()
        together = sum(batches, torch.zeros(BINS, dtype=torch.long, device="cpu"))
        parity.end_step([together.tolist()], accumulates=len(batches) > 1)
        parity.note_rates(self._watcher.optimizers)
        return True

    def _goes_on_after_an_overflow(self, number: int) -> bool:
        return True

    def _fingerprint(self, call: Call) -> Any:
        assert call.batch is not None
        return histogram(call.batch, by_place=True)

    def _histograms_of_the_step(self) -> list[Tensor]:
        return self._watcher.finder.fingerprints()

    def _compiles(self) -> None:
        self._watcher.before_update = torch.compiler.disable(self._before)

    def _noting(self, callee: object, run: Run) -> Run:
        if not self._parity.modules and self._watcher.optimizers and torch.is_grad_enabled():
            self._before_the_first_call()

        def noted(*args: Any, **kwargs: Any) -> Any:
            before = generator_states()
            output = run(*args, **kwargs)
            self._parity.found.loss_draws |= before != generator_states()
            return output

        return noted

    def _before_the_first_call(self) -> None:
        layers, _ = models.find_layers(self._watcher.trained_parameters())
        self._parity.name_layers(layers)
        self._parity.watch_outputs()

    def _before(self, optimizer: Optimizer) -> None:
        with self._channel.failing_on_error():
            parity = self._parity
            if not parity.weights:
                self._find_weights()
            is_late = parity.last_step and not (
                self._watcher.finder.is_under_way or parity.this_step.has_update
            )
            step = self._open = parity.last_step if parity.last_step and is_late else parity.this_step
            numbers = parity.numbers_of(optimizer)
            scale = getattr(optimizer, "grad_scale", None)  # A fused optimiser takes it out itself.
            parity.add_gradients(step, numbers, 1 if scale is None else float(scale))
            parity.add_weights(step.before, numbers)

    def _after(self, optimizer: Optimizer) -> None:
        if not self._open:
            return
        parity, numbers = self._parity, self._parity.numbers_of(optimizer)
        parity.add_weights(self._open.after, numbers)
        self._open, key = None, (id(optimizer), *numbers)  # ZeRO steps each group of weights apart.
        self._updates[key] += 1
        parity.after_update(self._updates[key], optimizer, numbers)

    def _find_weights(self) -> None:
        stepped = self._watcher.trained_parameters()
        layers, self._parity.modules_beside = models.find_layers(stepped)
        self._parity.name_layers(layers)
        named = {
            f"{layer}.{name}".lstrip("."): stepped.pop(id(weight))
            for layer, module in self._parity.modules
            for name, weight in module.named_parameters(recurse=False)
            if id(weight) in stepped
        }
        named.update((f"parameter {number}", weight) for number, weight in enumerate(stepped.values(), 1))
        self._parity.follow(named, device_of(next(iter(self._watcher.optimizers))))


def _coarsest_type(trace: OperatorTrace, device: torch.device) -> str:
    calls, backend = " ".join(trace.calls), backends.of_device(torch, device)
    if "BFloat16" in calls:
        return "bf16"
    if "c10::Half" in calls:
        return "fp16"
    if backend.uses_tf32(torch) or (trace.count("aten::cudnn_") and backend.convolves_in_tf32(torch)):
        return "tf32"
    return "fp32"
