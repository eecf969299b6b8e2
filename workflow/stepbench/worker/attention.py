"""Chooses the kernel that computes `scaled_dot_product_attention`."""

from __future__ import annotations

from typing import Any

import torch

from stepbench.errors import Unsupported


def select(kernel: str) -> None:
    if kernel == "flash_attn":
        _route_attention_to_flash_attn()
        return
    # These flags govern the CPU's kernels too.
    torch.backends.cuda.enable_math_sdp(kernel in ("auto", "math"))
    torch.backends.cuda.enable_flash_sdp(kernel in ("auto", "flash"))
    torch.backends.cuda.enable_mem_efficient_sdp(kernel in ("auto", "efficient"))
    torch.backends.cuda.enable_cudnn_sdp(kernel in ("auto", "cudnn"))


def _route_attention_to_flash_attn() -> None:
    try:
        from flash_attn import flash_attn_func
    except ImportError as error:
        raise Unsupported(f"attention: the flash_attn package cannot be imported ({error})") from None

    def attention(
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        attn_mask: torch.Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        if attn_mask is not None:
            raise Unsupported("attention: flash_attn takes no padding mask or bias")
        if value.dtype not in (torch.bfloat16, torch.float16):
            raise Unsupported("attention: flash_attn needs `precision` bf16 or fp16")
        if is_causal and query.shape[-2] != key.shape[-2]:
            raise Unsupported("attention: flash_attn aligns a causal mask differently when lengths differ")
        q, k, v = (tensor.to(value.dtype).transpose(1, 2) for tensor in (query, key, value))
        return flash_attn_func(q, k, v, dropout_p, softmax_scale=scale, causal=is_causal).transpose(1, 2)

    torch.nn.functional.scaled_dot_product_attention = attention
