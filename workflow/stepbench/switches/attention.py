"""Which kernel computes `scaled_dot_product_attention`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from stepbench.errors import Unsupported
from stepbench.switches.base import (
    BaseSwitch,
    Edit,
    Place,
    ScriptFacts,
    ScriptHooks,
    Setup,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


MATH_ATTENTION = "stepbench::math_attention"
"""Marks attention that a model spells out as the `math` back end would."""
_OPERATORS = {
    "math": f"aten::_scaled_dot_product_attention_math|{MATH_ATTENTION}",
    "flash": "aten::(_scaled_dot_product_flash_attention|_flash_attention_forward)",
    "efficient": "aten::(_scaled_dot_product_efficient_attention|_efficient_attention_forward)",
    "cudnn": "aten::_scaled_dot_product_cudnn_attention",
    "flash_attn": "flash_attn::|FlashAttn",
}


_FLAGS = {
    "math": "enable_math_sdp",
    "flash": "enable_flash_sdp",
    "efficient": "enable_mem_efficient_sdp",
    "cudnn": "enable_cudnn_sdp",
}
"""These functions of `torch.backends.cuda` govern the CPU's kernels too."""


class Attention(BaseSwitch):
    name = "attention"
    choices = ("auto", "math", "flash", "efficient", "cudnn", "flash_attn")
    default = "auto"
    description = "a back end of PyTorch, or the `flash_attn` package"
    position = 90
    coarsens_rounding = True  # Some kernels take only half types.

    def worth_trying(self, place: Place) -> list[str]:
        return ["auto", "flash", "cudnn"] if place.on_gpu else ["auto", "math"]

    def distributions(self, value: str) -> tuple[str, ...]:
        return ("flash-attn",) if value == "flash_attn" else ()

    def refusal(self, value: str, device: torch.device) -> str | None:
        if value in ("efficient", "cudnn", "flash_attn") and device.type == "cpu":
            return f"{value} runs only on a GPU"
        return None

    def configure_torch(self, value: str, device: torch.device) -> None:
        select(value)

    def for_scripts(self) -> BaseSwitch:
        return _ScriptAttention()

    def attach(self, value: str, script: ScriptHooks) -> None:
        select(value)

    def edit(self, value: str, device_type: str) -> Edit | None:
        if value == "flash_attn":
            call = "output = flash_attn.flash_attn_func(q, k, v)  # each is [batch, length, heads, width]"
            return Edit("in place of scaled_dot_product_attention", [call])
        if value == "auto":
            return None
        others = (flag for kernel, flag in _FLAGS.items() if kernel != value)
        return Edit("after the imports", [f"torch.backends.cuda.{flag}(False)" for flag in others])

    def late_refusal(self, value: str, error: str, warned: list[str]) -> str | None:
        import torch

        if not re.search("No available kernel|No viable backend", error):
            return None
        texts = dict.fromkeys(text.partition(" (Triggered internally")[0] for text in warned)
        reasons = [text for text in texts if not re.search("not used because|runtime disabled", text)]
        if not torch.cuda.is_initialized():  # On a CPU torch gives no reasons.
            reasons = [
                "on a CPU it takes neither dropout of the attention weights nor a learned position bias"
            ]
        why = " ".join(reasons)[:400] or "torch gives no reason"
        return f"{value} cannot take this model's inputs: {why}"

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if ran := [kernel for kernel, pattern in _OPERATORS.items() if trace.count(pattern)]:
            return verdict(value == "auto" or ran == [value], f"{' and '.join(ran)} ran")
        if trace.is_compiled:
            return Evidence("unverified", "no attention operator is visible in the compiled code")
        return verdict(
            None if value == "auto" else False, "the model does not call scaled_dot_product_attention"
        )


class _ScriptAttention(Attention):
    def promise(self, seen: ScriptFacts) -> float:
        return seen.model_share / 4 if seen.ran("|".join(_OPERATORS.values())) else 0

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        """Under `auto`, it only shows the kernel that the script uses by itself."""
        found = super().evidence(value, setup, trace)
        if value != "auto":
            return found
        return Evidence("in_effect", found.seen) if found and found.state == "acted" else None


def select(kernel: str) -> None:
    import torch

    if kernel == "flash_attn":
        _route_attention_to_flash_attn()
        return
    for each, flag in _FLAGS.items():
        getattr(torch.backends.cuda, flag)(kernel in ("auto", each))


def _route_attention_to_flash_attn() -> None:
    import torch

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
