"""Attention over rows of unequal length that lie end to end, on a GPU.

It calls the two kernels that torch's jagged tensors call. Those tensors cost a millisecond of Python in each
layer, and `torch.nn.attention.varlen` has no dropout.
"""

from typing import Literal

import torch
from torch import Tensor


def kernel(qkv: Tensor) -> Literal["flash", "efficient"] | None:
    """Names the kernel for packed rows. Gives None on a CPU, or if the setting `attention` allows neither."""
    return None if qkv.is_cpu else _allowed(qkv.dtype != torch.float32)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _allowed(is_half: bool) -> Literal["flash", "efficient"] | None:
    flags = torch.backends.cuda
    if is_half and flags.flash_sdp_enabled() and torch.cuda.get_device_capability() >= (8, 0):
        return "flash"
    return "efficient" if flags.mem_efficient_sdp_enabled() else None


def attend(q: Tensor, k: Tensor, v: Tensor, starts: Tensor, longest: int, rate: float) -> Tensor:
    """q, k and v: [tokens, heads, head]. starts: [rows + 1], in int32. A token sees only its own row."""
    if kernel(q) == "flash":
        return torch.ops.aten._flash_attention_forward(
            q, k, v, starts, starts, longest, longest, rate, False, False
        )[0]
    return torch.ops.aten._efficient_attention_forward(
        q[None], k[None], v[None], None, starts, starts, longest, longest, rate, 0, True
    )[0][0]
