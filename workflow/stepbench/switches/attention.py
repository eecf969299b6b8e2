"""Which kernel computes `scaled_dot_product_attention`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Literal

from stepbench.records import Evidence
from stepbench.switches.base import BaseSwitch, Observation, Place, verdict

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings

MATH_ATTENTION = "stepbench::math_attention"
"""Marks attention that a model spells out as the `math` back end would."""
_OPERATORS = {
    "math": f"aten::_scaled_dot_product_attention_math|{MATH_ATTENTION}",
    "flash": "aten::(_scaled_dot_product_flash_attention|_flash_attention_forward)",
    "efficient": "aten::(_scaled_dot_product_efficient_attention|_efficient_attention_forward)",
    "cudnn": "aten::_scaled_dot_product_cudnn_attention",
    "flash_attn": "flash_attn::|FlashAttn",
}


class Attention(BaseSwitch):
    name = "attention"
    values = Literal["auto", "math", "flash", "efficient", "cudnn", "flash_attn"]
    default = "auto"
    description = "a back end of PyTorch, or the `flash_attn` package"
    added = False
    position = 90

    def worth_trying(self, place: Place) -> list[str]:
        return ["auto", "flash", "cudnn"] if place.on_gpu else ["auto", "math"]

    def distributions(self, value: str) -> tuple[str, ...]:
        return ("flash-attn",) if value == "flash_attn" else ()

    def refusal(self, value: str, device: torch.device) -> str | None:
        if value in ("efficient", "cudnn", "flash_attn") and device.type == "cpu":
            return f"{value} runs only on a GPU"
        return None

    def configure_torch(self, value: str, device: torch.device) -> None:
        from stepbench.worker.attention import select

        select(value)

    def late_refusal(self, value: str, error: str, warned: list[str], settings: DeviceSettings) -> str | None:
        if not re.search("No available kernel|No viable backend", error):
            return None
        texts = dict.fromkeys(text.partition(" (Triggered internally")[0] for text in warned)
        reasons = [text for text in texts if not re.search("not used because|runtime disabled", text)]
        if settings.device == "cpu":  # where torch gives no reasons
            reasons = [
                "on a CPU it takes neither dropout of the attention weights nor a learned position bias"
            ]
        why = " ".join(reasons)[:400] or "torch gives no reason"
        return f"{value} cannot take this model's inputs: {why}"

    def evidence(self, value: str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if ran := [kernel for kernel, pattern in _OPERATORS.items() if seen.count(pattern)]:
            return verdict(value == "auto" or ran == [value], f"{' and '.join(ran)} ran")
        if seen.options.compiles:
            return Evidence("unverified", "no attention operator is visible in the compiled code")
        return verdict(
            None if value == "auto" else False, "the model does not call scaled_dot_product_attention"
        )
