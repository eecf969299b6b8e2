"""What a parity pass puts in place of dropout, and of the narrow types."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from stepbench.training.dropout import Dropout

HALVES = (torch.float16, torch.bfloat16)


@contextmanager
def fixed_dropout(compiled: bool) -> Iterator[set[float]]:
    """Dropout scales by the share that it would keep. Gives the rates that eager code asks for.

    Each kernel and each layout draws its mask in its own way, so no seed would make two of them agree.
    """
    attention, rates = F.scaled_dot_product_attention, set[float]()

    def scaled(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not (training and p):
            return input
        if not torch.compiler.is_compiling():
            rates.add(float(p))
        return input.mul_(1 - p) if inplace else input * (1 - p)

    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        return scaled(attention(query, key, value, attn_mask, 0.0, *more, **named), dropout_p)

    def torch_dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return scaled(input, p, train)

    if compiled:
        from torch._inductor import config

        config.fallback_random = True
    dropouts = dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"), scaled)
    with (
        patch.multiple(F, scaled_dot_product_attention=attend, **dropouts),  # type: ignore[call-overload]
        patch.object(torch, "dropout", torch_dropout),
        patch.object(Dropout, "forward", nn.Dropout.forward),
    ):
        yield rates


class Widened(TorchDispatchMode):
    """Whatever asks for a half type gets fp32, in a workload's own casts and its own autocast too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.saw_kink = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_kink = self.saw_kink or _is_kink(func)
        if kwargs and kwargs.get("dtype") in HALVES:
            kwargs = kwargs | {"dtype": torch.float32}
        return func(*args, **kwargs or {})


@functools.cache
def _is_kink(operator: object) -> bool:
    return bool(re.match(r"aten\.(.*relu|hardtanh|.*max_pool|sgn|topk|argmax)", str(operator)))
