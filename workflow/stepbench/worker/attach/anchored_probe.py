"""Takes chance out of a script's steps, so that two that draw other random numbers can be compared."""

from __future__ import annotations

import random
import sys
import zlib
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.switches.base import Run
from stepbench.worker.attach.imports import replace
from stepbench.worker.attach.probe import ScriptProbe
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.flops import uncompiled
from stepbench.worker.parity import stand_ins
from stepbench.worker.parity.recorder import AnchoredRecorder

LOSS_SCALE = 128.0
"""A loss scale starts no higher, since a step that overflows cannot be taken again."""


class AnchoredProbe(ScriptProbe):
    def __init__(self, watcher: Watcher, channel: LauncherChannel, parity: AnchoredRecorder) -> None:
        super().__init__(watcher, channel, parity)
        self._peaks: dict[int, float] = {}
        """Gives each group's first learning rate, by the `id` of its first weight."""
        self._own_rates: list[Any] = []
        if parity.is_twin:
            parity.enter_context(parity.widened)
            parity.enter_context(stand_ins.widen_the_default_type())
        replace(torch.amp.GradScaler, "__init__")(_with_a_low_scale)
        replace(torch.utils.data._utils.fetch._MapDatasetFetcher, "fetch")(_seeded_by_its_rows)
        replace(Optimizer, "__init__")(self._noting_peaks)

    def _goes_on_after_an_overflow(self, number: int) -> bool:
        if number <= 2:
            raise Unsupported("its gradients overflow in the first steps")
        return False

    def _compiles(self) -> None:
        stand_ins.draw_as_eager_code_does()
        if self._parity.is_twin:
            self._parity.enter_context(uncompiled())
        super()._compiles()

    def _noting(self, callee: object, run: Run) -> Run:
        if self._parity.is_twin and torch.cuda.is_initialized():
            backends.of_device(torch, torch.device("cuda")).set_precision(torch, "fp32")
        return super()._noting(callee, run)

    def _before_the_first_call(self) -> None:
        super()._before_the_first_call()
        if self._parity.is_twin:
            stand_ins.widen_layers(self._parity.modules)
        if self._parity.match and self._parity.match.weights:
            self._find_weights()

    def _before(self, optimizer: Optimizer) -> None:
        """Also lifts the rates to their peak, lest rounding lose a warm-up's updates."""
        super()._before(optimizer)
        self._own_rates = [group.get("lr") for group in optimizer.param_groups]
        for group, rate in zip(optimizer.param_groups, self._own_rates):
            peak = float(group.get("max_lr", self._peaks.get(_key(group), 0)))
            if rate is not None and peak > float(rate):
                group["lr"] = torch.full_like(rate, peak) if isinstance(rate, Tensor) else peak

    def _after(self, optimizer: Optimizer) -> None:
        for group, rate in zip(optimizer.param_groups, self._own_rates if self._open else []):
            group["lr"] = rate
        super()._after(optimizer)

    def _noting_peaks(self, init: Run) -> Run:
        def noted(optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
            init(optimizer, *args, **kwargs)
            if not self._peaks:
                # A model that is written differently may have drawn another count of numbers for its weights.
                torch.manual_seed(torch.initial_seed() ^ 2**30)
            self._peaks.update((_key(group), float(group.get("lr") or 0)) for group in optimizer.param_groups)

        return noted


def _key(group: dict[str, Any]) -> int:
    return id(group["params"][0]) if group["params"] else 0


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
