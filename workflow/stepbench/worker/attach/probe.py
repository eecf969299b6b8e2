"""A script's parity pass: it sketches each update as it happens, and then sets the weights anew."""

from __future__ import annotations

import array
import functools
import gc
import random
import re
import sys
import zlib
from collections import Counter
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stepbench.worker import stand_ins, tf32
from stepbench.worker.anchors import Anchors
from stepbench.worker.attach.batches import unwrapped
from stepbench.worker.attach.imports import Run, replace
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.flops import uncompiled
from stepbench.worker.protocol import OperatorTrace, Sketches
from stepbench.worker.sketch import BINS, Sketcher, histogram

LOSS_SCALE = 128.0
"""At most. A step that overflows cannot be taken again."""
_SHELLS = re.compile(r"\b_(orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\.")


class Probe:
    def __init__(self, watcher: Watcher, line: LauncherChannel, is_twin: bool) -> None:
        """Before the script has imported any of torch's functions by name."""
        self._watcher, self._line, self._is_twin = watcher, line, is_twin
        self._found = line.account.sketches = Sketches()
        self._layers: dict[int, str] = {}
        self._modules: list[tuple[str, nn.Module]] = []
        self._weights: list[Tensor] = []
        self._rows: list[list[Tensor]] = [[], []]
        """Of the last step and the one under way: each optimiser's gradients and update, stacked."""
        self._open: tuple[Tensor, Tensor, list[Any]] | None = None
        """While an optimiser works: its gradients, its weights before, and its own rates."""
        self._peaks: dict[int, list[float]] = {}
        self._lasting, self._widened = ExitStack(), stand_ins.Widened()
        self._rates = self._lasting.enter_context(stand_ins.fixed_dropout(self._layers))
        if is_twin:
            self._lasting.enter_context(self._widened)
        replace(torch.amp.GradScaler, "__init__")(_with_a_low_scale)
        replace(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch")(_seeded_by_its_rows)
        replace(Optimizer, "__init__")(self._noting_peaks)
        watcher.needs_every_update, watcher.tally.fingerprint = (
            True,
            functools.partial(histogram, by_place=True),
        )
        watcher.before_update, watcher.after_update = self._before, self._after
        watcher.on_compile = self._compiles
        watcher.wrappers.append(self._noting)

    def end_step(self) -> None:
        """Adds the step before to the file, as float32: a second optimiser updates after a step's end."""
        tally, found, (whole, begun) = self._watcher.tally, self._found, self._rows
        if not begun:
            self._line.fail("unsupported", "its update is hidden inside compiled code")
        self._rows = [begun, []]
        if whole:
            with open(self._line.path("sums"), "ab") as file:
                array.array("f", torch.stack(whole).sum(0).flatten().tolist()).tofile(file)
        else:
            found.batch_norm = stand_ins.batch_norm(self._modules, len(tally.fingerprints()) > 1)
        found.rows.append(
            sum(tally.fingerprints(), torch.zeros(BINS, dtype=torch.long, device="cpu")).tolist()
        )
        groups = (group for each in self._watcher.optimizers for group in each.param_groups)
        found.rates.append(max(float(group.get("lr") or 0) for group in groups))
        found.dropout = sorted(self._rates)
        is_kinked = any(isinstance(each, stand_ins.KINKED) for _, each in self._modules)
        found.has_kinks = self._widened.saw_kink or is_kinked

    def note_arithmetic(self, seen: OperatorTrace) -> None:
        calls, device = " ".join(seen.calls), self._watcher.tally.device
        convolves = (
            device.type == "cuda" and seen.count("aten::cudnn_") and tf32.is_on_for_convolutions(torch)
        )
        kinds = {
            "bf16": "BFloat16" in calls,
            "fp16": "c10::Half" in calls,
            "tf32": convolves or (device.type == "cuda" and tf32.is_on(torch)),
        }
        self._found.arithmetic = next((kind for kind, is_used in kinds.items() if is_used), "fp32")

    def _compiles(self) -> None:
        stand_ins.draw_as_eager_code_does()
        if self._is_twin:
            self._lasting.enter_context(uncompiled())
        self._before = torch.compiler.disable(self._before)  # type: ignore[method-assign]
        self._watcher.before_update = self._before

    def _noting(self, callee: object, run: Run) -> Run:
        if not self._modules and self._watcher.optimizers:
            self._modules = _named_modules(self._stepped())
            self._layers.update((id(module), name) for name, module in self._modules)
        if self._is_twin and torch.cuda.is_initialized():
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False

        def noted(*args: Any, **kwargs: Any) -> Any:
            before = _generators()
            output = run(*args, **kwargs)
            self._found.loss_draws |= before != _generators()
            return output

        return noted

    def _before(self, optimizer: Optimizer) -> None:
        with self._line.guard():
            if not self._weights:
                self._begin(optimizer)
            own = self._places(optimizer)
            gradients = self._sketch(
                [each.grad if n in own else None for n, each in enumerate(self._weights)]
            )
            scale = getattr(optimizer, "grad_scale", None)  # which a fused optimiser takes out itself
            start = self._sketch([each if n in own else None for n, each in enumerate(self._weights)])
            self._open = gradients / float(1 if scale is None else scale), start, self._raise_rates(optimizer)

    def _after(self, optimizer: Optimizer) -> None:
        if not self._open:
            return
        (gradients, start, rates), own, self._open = self._open, self._places(optimizer), None
        for group, rate in zip(optimizer.param_groups, rates):
            group["lr"] = rate
        now = self._sketch([each if n in own else None for n, each in enumerate(self._weights)])
        is_late = bool(self._rows[0]) and not (self._watcher.tally.is_under_way or self._rows[1])
        self._rows[not is_late].append(torch.stack([gradients, now - start]))
        self._steps[id(optimizer)] += 1
        self._anchors.restore(self._steps[id(optimizer)], optimizer, sorted(own))

    def _noting_peaks(self, init: Run) -> Run:
        def noted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            init(optimizer, *args, **kwargs)
            self._peaks[id(optimizer)] = [float(group.get("lr") or 0) for group in optimizer.param_groups]

        return noted

    def _raise_rates(self, optimizer: Optimizer) -> list[Any]:
        """A warm-up's first updates would be lost in the rounding of the weights. Gives the script's own."""
        groups = optimizer.param_groups
        own = [group.get("lr") for group in groups]
        for group, rate, peak in zip(groups, own, self._peaks.get(id(optimizer), [])):
            if rate is not None and (peak := float(group.get("max_lr", peak))) > float(rate):
                group["lr"] = torch.full_like(rate, peak) if isinstance(rate, Tensor) else peak
        return own

    def _begin(self, optimizer: Optimizer) -> None:
        stepped = self._stepped()
        self._modules = _named_modules(stepped)
        named = {
            f"{layer}.{name}".lstrip("."): stepped.pop(id(weight))
            for layer, module in self._modules
            for name, weight in module.named_parameters(recurse=False)
            if id(weight) in stepped
        }
        named.update((f"parameter {number}", weight) for number, weight in enumerate(stepped.values(), 1))
        named = dict(sorted(named.items(), key=lambda entry: entry[0]))
        self._weights, self._steps = list(named.values()), Counter[int]()
        self._sketch = Sketcher(named, device := self._weights[0].device)
        self._anchors = Anchors(named, device, jitters=self._is_twin)
        self._found.names, self._found.weights = (
            self._sketch.names,
            self._sketch(self._anchors.bases).norm(dim=1).tolist(),
        )

    def _stepped(self) -> dict[int, Tensor]:
        groups = (group for each in self._watcher.optimizers for group in each.param_groups)
        return {
            id(each): each
            for group in groups
            for each in group["params"]
            if each.requires_grad and each.numel()
        }

    def _places(self, optimizer: Optimizer) -> set[int]:
        own = {id(each) for group in optimizer.param_groups for each in group["params"]}
        return {number for number, each in enumerate(self._weights) if id(each) in own}


def _named_modules(stepped: dict[int, Tensor]) -> list[tuple[str, nn.Module]]:
    """Of the outermost models that hold those weights. A compiled function may never show one."""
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
    prefixes = [f"{type(top).__name__}{number}" * (len(tops) > 1) for number, top in enumerate(tops, 1)]
    return [
        (_SHELLS.sub("", f"{name}.").rstrip("."), module)
        for top, prefix in zip(tops, prefixes)
        for name, module in top.named_modules(prefix=prefix)
    ]


def _seeded_by_its_rows(fetch: Run) -> Run:
    """So that random augmentation is the same whichever worker makes a batch, or none."""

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
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]
    return [state.tolist() for state in states]
