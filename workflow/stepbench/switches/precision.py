"""The type that matrix products are computed in."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Literal

from stepbench.records import Evidence
from stepbench.switches.base import BaseSwitch, Observation, Place, StepOptions, backend, verdict

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings


Autocast = Literal["fp32", "tf32", "bf16", "fp16"]
"""Those that need no change to the model."""


class Precision(BaseSwitch):
    name = "precision"
    values = Literal[Autocast, "fp8"]
    default = "fp32"
    description = "the type of matrix products"
    needs_training = False
    added = False
    position = 10

    def worth_trying(self, place: Place) -> list[str]:
        if not place.on_gpu:
            return ["bf16"] * (not place.backends[0].emulates("bf16"))
        # Only a script itself can place the GradScaler that fp16 needs.
        return ["tf32", "bf16", *["fp16"] * (not place.is_script)]

    def distributions(self, value: str) -> tuple[str, ...]:
        return ("torchao",) * (value == "fp8")

    def refusal(self, value: str, device: torch.device) -> str | None:
        import torch

        return backend(device).lacks(torch, device, value)

    def configure_torch(self, value: str, device: torch.device) -> None:
        import torch

        backend(device).set_precision(torch, value)

    def apply_to_model(self, value: str, model: torch.nn.Module, settings: DeviceSettings) -> None:
        if value == "fp8":
            from stepbench.training import float8

            float8.convert(model)

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        import torch

        if half := half_type(value):
            options.around_forward.append(functools.partial(torch.autocast, dtype=half))
        options.scales_loss = value == "fp16"

    def evidence(self, value: str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not seen.product_types:
            # CUDA graphs and generated GEMM kernels bypass the operators.
            return Evidence(
                "unverified" if seen.options.compiles else "nothing_to_act_on", "no matrix product was seen"
            )
        text = "matrix products: " + ", ".join(f"{n} in {kind}" for kind, n in seen.product_types.items())
        if value == "fp8" and seen.options.compiles and value not in seen.product_types:
            return Evidence("unverified", text)  # the compiler may have made its own kernels for them
        if value in ("bf16", "fp16", "fp8"):
            return verdict(value in seen.product_types, text)
        if (tf32 := seen.tf32) is not None:
            text += f"; TF32 is {'on' if tf32 else 'off'}"
        return verdict("fp32" in seen.product_types and bool(tf32) == (value == "tf32"), text)

    def warning(self, value: str, device: torch.device) -> str | None:
        if is_emulated(value, device):
            return f"this {device.type.upper()} has no {value} arithmetic, so torch emulates it" + (
                ", and its speed means nothing" * (value == "fp8")
            )
        return None


def half_type(name: str) -> torch.dtype | None:
    """All but the linear layers of `fp8` run in bf16."""
    import torch

    return {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}.get(name)


def is_emulated(precision: str, device: torch.device) -> bool:
    return backend(device).emulates(precision)
