"""Counts the FLOPs of a workload that gives none: three times its forward pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

BACKWARD_TOO = 3.0


def of_step(model: nn.Module, forward: Callable[[], object]) -> float:
    """The same under every switch, since nothing is compiled or recomputed here."""
    with torch.no_grad(), uncompiled(), counting(model) as counter:
        forward()
    return BACKWARD_TOO * counter.get_total_flops()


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
