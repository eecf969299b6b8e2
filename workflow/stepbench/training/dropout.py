"""Dropout whose mask is cheap on a CPU.

There torch draws each element's fate on one thread, which takes a quarter of a Conformer's step on two cores,
and a larger share on more. A GPU's own dropout is a single fused kernel, and is used as it is.
"""

from contextlib import nullcontext

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.switches.attention import MATH_ATTENTION

_LEVELS = 2**16
"""The dropout rate is rounded to a multiple of 1 / _LEVELS."""


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and input.is_cpu and 0 < dropped < _LEVELS):
            return super().forward(input)
        # Seeded from torch's generator, the mask is the same when a block is recomputed.
        kept = _kept(torch.randint(2**62, (1,)), input.numel(), dropped).view(input.shape)
        return input * kept.to(input.dtype) * (_LEVELS / (_LEVELS - dropped))


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: Dropout) -> Tensor:
    """Attends with dropout on the weights. A CPU has only the `math` back end for that, spelt out here."""
    rate = dropout.p if dropout.training else 0.0
    if not (q.is_cpu and rate and _math_is_allowed()):
        return F.scaled_dot_product_attention(q, k, v, mask, rate)
    with nullcontext() if torch.compiler.is_compiling() else torch.profiler.record_function(MATH_ATTENTION):
        scores = (q * q.shape[-1] ** -0.5) @ k.mT
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        return dropout(scores.softmax(-1)) @ v


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _math_is_allowed() -> bool:
    return bool(torch.backends.cuda.math_sdp_enabled())


@torch.library.custom_op("stepbench::kept", mutates_args=())
def _kept(seed: Tensor, count: int, dropped: int) -> Tensor:
    draws = np.random.SFC64(seed.numpy()).random_raw(-(-count // 4)).view(np.uint16)
    return torch.from_numpy((draws[:count] >= dropped).view(np.uint8))


@_kept.register_fake
def _shape_of_kept(seed: Tensor, count: int, dropped: int) -> Tensor:
    return seed.new_empty(count, dtype=torch.uint8)
