"""Counts the FLOPs of a workload that gives none: three times its forward pass."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from stepbench.worker.protocol import WorkerReport

BACKWARD_TOO = 3.0
COUNTED_BATCHES = 4


@dataclass
class FlopCount:
    """Adds up the forward passes of a few steps. Recomputation and compiling then change nothing."""

    flops: list[float] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    """These two have one entry for each step."""
    has_frozen_layers: bool = False
    error: Exception | None = None
    _of_this_step: float = 0

    @contextmanager
    def forward_pass(self, model: nn.Module, factor: float = BACKWARD_TOO) -> Iterator[None]:
        with counting(model) as counter:
            yield
        self._of_this_step += factor * counter.get_total_flops()

    def end_step(self, samples: float) -> None:
        self.flops.append(self._of_this_step)
        self.samples.append(samples)
        self._of_this_step = 0

    def add_to(self, report: WorkerReport, advice: str) -> None:
        report.has_counted_flops = True
        if self.error:
            report.warnings.append(f"FLOPs cannot be counted ({self.error!r:.200}){advice}")
            return
        if not (steps := len(self.flops)):
            return
        report.flops_per_step = sum(self.flops) / steps or None
        report.samples_with_flops = sum(self.samples) / steps
        if len({flops / (samples or 1) for flops, samples in zip(self.flops, self.samples)}) > 1:
            report.warnings.append(f"FLOPs vary by batch, and are estimated from {steps} of them{advice}")
        if self.has_frozen_layers:
            report.warnings.append(f"FLOPs are counted as if frozen layers trained too{advice}")


def uncompiled() -> AbstractContextManager[Any]:
    if not hasattr(torch.compiler, "set_stance"):  # before torch 2.6
        frames: Any = torch._dynamo.eval_frame
        return patch.object(frames, "set_eval_frame", lambda _: None)
    return torch.compiler.set_stance("force_eager")


@contextmanager
def counting(model: nn.Module) -> Iterator[FlopCounterMode]:
    formulas = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention}
    with ExitStack() as stack:
        # The counter knows neither the flash_attn package nor fused recurrent layers.
        attention = torch._C._nn.scaled_dot_product_attention
        stack.enter_context(patch.object(F, "scaled_dot_product_attention", attention))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            for library in (torch.backends.mkldnn, torch.backends.cudnn):
                stack.callback(setattr, library, "enabled", library.enabled)
                library.enabled = False  # type: ignore[attr-defined]
        yield stack.enter_context(FlopCounterMode(display=False, custom_mapping=formulas))


def _attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
