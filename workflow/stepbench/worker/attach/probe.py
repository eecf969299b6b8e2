"""Finds a script's weights and updates for a parity pass, and takes chance out of its data."""

from __future__ import annotations

import functools
import gc
import random
import re
import sys
import zlib
from collections import Counter
from collections.abc import Generator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.switches.layers import unwrapped
from stepbench.switches.trace import OperatorTrace
from stepbench.worker import stand_ins
from stepbench.worker.attach.imports import replace
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.flops import uncompiled
from stepbench.worker.operators import tracing
from stepbench.worker.parity import ParityRecorder
from stepbench.worker.sketch import BINS, histogram

LOSS_SCALE = 128.0
"""A loss scale starts no higher, since a step that overflows cannot be taken again."""
_SHELLS = re.compile(r"\b_(orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\.")


class ScriptProbe:
    def __init__(self, watcher: Watcher, channel: LauncherChannel, parity: ParityRecorder) -> None:
        """It must be made before the script has imported any of torch's functions by name."""
        self._watcher, self._channel, self._parity = watcher, channel, parity
        self._open: tuple[Tensor, Tensor, list[Any]] | None = None
        """While an optimiser works, this holds its gradients, its weights before, and its own rates."""
        self._peaks: dict[int, float] = {}
        """Gives each group's first learning rate, by the `id` of its first weight."""
        self._updates = Counter[object]()
        if parity.is_twin:
            parity.enter_context(parity.widened)
        replace(torch.amp.GradScaler, "__init__")(_with_a_low_scale)
        replace(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch")(_seeded_by_its_rows)
        replace(Optimizer, "__init__")(self._noting_peaks)
        watcher.needs_every_update = True
        watcher.finder.fingerprint = functools.partial(histogram, by_place=True)
        watcher.before_update, watcher.after_update = self._before, self._after
        watcher.on_compile, watcher.on_error = self._compiles, watcher.on_error or channel.fail_with
        watcher.wrappers.append(self._noting)

    def step(self, number: int) -> Generator[None, None, bool]:
        finder, parity = self._watcher.finder, self._parity
        if number == 2 and not parity.is_twin:
            with tracing(trace := OperatorTrace()):
                yield
            self._channel.report.precision = _coarsest_type(trace, self._watcher.recorder.device)
        else:
            yield
        if finder.last.skipped:
            if number <= 2:
                raise Unsupported("its gradients overflow in the first steps")
            return False
        if not parity.this_step:
            raise Unsupported("its update is hidden inside compiled code")
        batches = finder.fingerprints()
        together = sum(batches, torch.zeros(BINS, dtype=torch.long, device="cpu"))
        parity.end_step([together.tolist()], accumulates=len(batches) > 1)
        groups = (group for each in self._watcher.optimizers for group in each.param_groups)
        parity.found.rates.append(max(float(group.get("lr") or 0) for group in groups))
        return True

    def _compiles(self) -> None:
        stand_ins.draw_as_eager_code_does()
        if self._parity.is_twin:
            self._parity.enter_context(uncompiled())
        self._watcher.before_update = torch.compiler.disable(self._before)

    def _noting(self, callee: object, run: Run) -> Run:
        if not self._parity.modules and self._watcher.optimizers:
            self._parity.name_layers(_named_modules(self._watcher.trained_parameters()))
        if self._parity.is_twin and torch.cuda.is_initialized():
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

        def noted(*args: Any, **kwargs: Any) -> Any:
            before = _generators()
            output = run(*args, **kwargs)
            self._parity.found.loss_draws |= before != _generators()
            return output

        return noted

    def _before(self, optimizer: Optimizer) -> None:
        with self._channel.failing_on_error():
            parity = self._parity
            if not parity.weights:
                self._find_weights()
            places = parity.places_of(optimizer)
            scale = getattr(optimizer, "grad_scale", None)  # A fused optimiser takes it out itself.
            gradients = parity.sketch_gradients(1 if scale is None else float(scale), places)
            self._open = gradients, parity.sketch_weights(places), self._raise_rates(optimizer)

    def _after(self, optimizer: Optimizer) -> None:
        if not self._open:
            return
        (gradients, start, rates), self._open = self._open, None
        for group, rate in zip(optimizer.param_groups, rates):
            group["lr"] = rate
        parity, places = self._parity, self._parity.places_of(optimizer)
        is_late = parity.last_step and not (self._watcher.finder.is_under_way or parity.this_step)
        step = parity.last_step if is_late else parity.this_step
        step.append(torch.stack([gradients, parity.sketch_weights(places) - start]))
        key = id(optimizer), *places  # ZeRO steps each group of weights apart.
        self._updates[key] += 1
        parity.anchors.restore(self._updates[key], optimizer, places)

    def _noting_peaks(self, init: Run) -> Run:
        def noted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            init(optimizer, *args, **kwargs)
            self._peaks.update((_key(group), float(group.get("lr") or 0)) for group in optimizer.param_groups)

        return noted

    def _raise_rates(self, optimizer: Optimizer) -> list[Any]:
        """Lifts the rates to their peak, lest rounding lose a warm-up's updates. Gives the script's own."""
        groups = optimizer.param_groups
        own = [group.get("lr") for group in groups]
        for group, rate in zip(groups, own):
            peak = float(group.get("max_lr", self._peaks.get(_key(group), 0)))
            if rate is not None and peak > float(rate):
                group["lr"] = torch.full_like(rate, peak) if isinstance(rate, Tensor) else peak
        return own

    def _find_weights(self) -> None:
        stepped = self._watcher.trained_parameters()
        self._parity.name_layers(_named_modules(stepped))
        named = {
            f"{layer}.{name}".lstrip("."): stepped.pop(id(weight))
            for layer, module in self._parity.modules
            for name, weight in module.named_parameters(recurse=False)
            if id(weight) in stepped
        }
        named.update((f"parameter {number}", weight) for number, weight in enumerate(stepped.values(), 1))
        self._parity.follow(named, named[min(named)].device)


def _key(group: dict[str, Any]) -> int:
    return id(group["params"][0]) if group["params"] else 0


def _coarsest_type(trace: OperatorTrace, device: torch.device) -> str:
    calls, backend = " ".join(trace.calls), backends.of_device(torch, device)
    if "BFloat16" in calls:
        return "bf16"
    if "c10::Half" in calls:
        return "fp16"
    if backend.uses_tf32(torch) or (trace.count("aten::cudnn_") and backend.convolves_in_tf32(torch)):
        return "tf32"
    return "fp32"


def _named_modules(stepped: dict[int, Tensor]) -> list[tuple[str, nn.Module]]:
    """Gives the layers of the outermost models that hold those weights. Compiled code may never show one."""
    gc.unfreeze()  # The collector does not list what the script has frozen.
    alive = [
        each for each in gc.get_objects() if issubclass(type(each), nn.Module) and "_modules" in vars(each)
    ]
    alive = [each for each in alive if not isinstance(each, torch.fx.GraphModule)] or alive
    holdings = [
        (each, [id(weight) for weight in each.parameters() if id(weight) in stepped]) for each in alive
    ]
    tops, left = [], set(stepped)
    for module, held in sorted(holdings, key=lambda entry: (-len(entry[1]), len(list(entry[0].modules())))):
        if left.intersection(held):
            tops.append(unwrapped(module))
            left.difference_update(held)
    tops.sort(key=lambda top: (type(top).__name__, [tuple(each.shape) for each in top.parameters()]))
    prefixes = [
        f"{type(top).__name__}{number}" if len(tops) > 1 else "" for number, top in enumerate(tops, 1)
    ]
    return [
        (_SHELLS.sub("", f"{name}.").rstrip("."), module)
        for top, prefix in zip(tops, prefixes)
        for name, module in top.named_modules(prefix=prefix)
    ]


def _seeded_by_its_rows(fetch: Run) -> Run:
    """Makes random augmentation the same whichever worker makes a batch, or none."""

    def seeded(fetcher: object, rows: object) -> Any:
        numpy, generator = sys.modules.get("numpy.random"), torch.default_generator
        states = random.getstate(), generator.get_state(), numpy.get_state() if numpy else None
        random.seed(seed := zlib.crc32(repr(rows).encode()))
        generator.manual_seed(seed)
        if numpy:
            numpy.seed(seed)
        try:
            return fetch(fetcher, rows)
        finally:
            random.setstate(states[0])
            generator.set_state(states[1])
            if numpy:
                numpy.set_state(states[2])

    return seeded


def _with_a_low_scale(init: Run) -> Run:
    def lowered(scaler: Any, *args: Any, **kwargs: Any) -> None:
        init(scaler, *args, **kwargs)
        if scaler.is_enabled():
            scaler._init_scale = min(scaler._init_scale, LOSS_SCALE)

    return lowered


def _generators() -> list[list[int]]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return [state.tolist() for state in states]
