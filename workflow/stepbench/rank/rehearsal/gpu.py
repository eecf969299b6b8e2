"""What a rehearsal puts in place of the parts of torch that need a real GPU."""

import functools
import importlib
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from stepbench.switches.attention import Attention, select
from stepbench.switches.base import BaseSwitch

_WIDENED = ("layer_norm", "group_norm", "softmax", "log_softmax")
"""A GPU's autocast runs these in fp32, and a CPU's does not."""
_STREAMS = ("Stream", "Event", "current_stream", "stream")


def can_fake_cuda() -> bool:
    """Tries a backward pass on fake CUDA tensors. A build without CUDA may end the process instead."""
    with FakeTensorMode():
        torch.ones(2, device="cuda", requires_grad=True)[0].backward()
    return True


def stand_in(patches: ExitStack, device: torch.device, has_flash: bool) -> None:
    """Patches torch so that fake tensors, CPU or CUDA, take the memory that they would on a GPU."""

    def put(owner: object, name: str, stand_in: object) -> None:
        patches.enter_context(patch.object(owner, name, stand_in))

    put(BaseSwitch, "require", lambda *_: None)
    put(Attention, "configure_torch", lambda _, kernel, __: select(kernel.removesuffix("_attn")))
    put(F, "scaled_dot_product_attention", _attention)
    put(F, "dropout", lambda x, p=0.5, training=True, inplace=False: _dropout(x, p * training))
    put(torch.cuda, "get_device_capability", lambda *_: (9, 0) if has_flash else (7, 0))
    # Torch takes a fake tensor for a kind that its multi-tensor kernels, a GPU's default, do not know.
    for module in map(importlib.import_module, ("torch.optim.adam", "torch.optim.sgd")):
        put(module, "_default_to_fused_or_foreach", lambda *_, **__: (False, True))
    if device.type == "cpu":
        put(Tensor, "is_cpu", False)
        for name in _WIDENED:
            put(F, name, _widened(getattr(F, name)))
        return
    put(Tensor, "pin_memory", lambda tensor: tensor)
    for name in ("is_available", "is_bf16_supported", "is_initialized"):
        put(torch.cuda, name, lambda *_, **__: True)
    put(torch.cuda, "current_device", lambda: 0)
    put(torch.cuda, "is_current_stream_capturing", lambda: False)
    for name in ("_lazy_init", "set_device", "manual_seed_all"):
        put(torch.cuda, name, lambda *_, **__: None)
    put(torch.cpu.Stream, "record_event", lambda *_: torch.cpu.Event())
    put(FakeTensorMode, "avoid_device_init", True)
    for name in _STREAMS:
        put(torch.cuda, name, getattr(torch.cpu, name))


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Stands in for SDPA. Every fused kernel keeps its inputs, its output and one number for each query."""
    flags, aten, kind = torch.backends.cuda, torch.ops.aten, query.device.type
    if torch.is_autocast_enabled(kind):
        half = torch.get_autocast_dtype(kind)
        query, key, value = query.to(half), key.to(half), value.to(half)
    suits_new_kernels = query.dtype != torch.float32 and torch.cuda.get_device_capability() >= (8, 0)
    takes_flash = suits_new_kernels and attn_mask is None
    if attn_mask is not None:
        attn_mask = (
            torch.zeros_like(attn_mask, dtype=query.dtype)
            if attn_mask.dtype == torch.bool
            else attn_mask.to(query.dtype)
        )
    with torch.autocast(kind, enabled=False):
        if query.ndim == 4 and takes_flash and (flags.flash_sdp_enabled() or flags.cudnn_sdp_enabled()):
            return aten._scaled_dot_product_flash_attention(query, key, value, dropout_p, is_causal)[0]
        is_allowed = flags.mem_efficient_sdp_enabled() or (flags.cudnn_sdp_enabled() and suits_new_kernels)
        if query.ndim == 4 and is_allowed and query.shape[1] == key.shape[1]:
            bias = None if attn_mask is None else attn_mask.expand(*query.shape[:3], key.shape[2])
            return aten._scaled_dot_product_efficient_attention(
                query, key, value, bias, True, dropout_p, is_causal
            )[0]
        if not flags.math_sdp_enabled():
            raise RuntimeError("No available kernel")
        return aten._scaled_dot_product_attention_math(
            query, key, value, attn_mask, dropout_p, is_causal, enable_gqa=enable_gqa
        )[0]


def _dropout(x: Tensor, rate: float) -> Tensor:
    return torch.native_dropout(x, rate, True)[0] if rate else x


def _widened(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def in_fp32(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return function(x, *args, **kwargs)
        x, *rest = (each.float() if isinstance(each, Tensor) else each for each in (x, *args))
        return function(x, *rest, **kwargs)

    return in_fp32
