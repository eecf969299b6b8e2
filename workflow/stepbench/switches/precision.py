"""The type that matrix products are computed in."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.switches import float8
from stepbench.switches.base import (
    BaseSwitch,
    Edit,
    Place,
    Run,
    ScriptFacts,
    ScriptHooks,
    Setup,
    StepOptions,
    backend,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


AUTOCAST_CHOICES = ("fp32", "tf32", "bf16", "fp16")
"""These need no change to the model."""
EMULATED = "so torch emulates it"
_HALVES = {"bf16": "bfloat16", "fp16": "float16"}


class Precision(BaseSwitch):
    name = "precision"
    description = "the type of matrix products"
    choices: tuple[Any, ...] = (*AUTOCAST_CHOICES, "fp8")
    default: Any = "fp32"
    scope = "ranks"
    position = 10
    coarsens_rounding = True

    def worth_trying(self, place: Place) -> list[str]:
        if place.on_gpu:
            return ["tf32", "bf16", "fp16"]
        return [] if place.backends[0].emulates("bf16") else ["bf16"]

    def distributions(self, value: str) -> tuple[str, ...]:
        return ("torchao",) if value == "fp8" else ()

    def configure_torch(self, value: str, device: torch.device) -> None:
        import torch

        backend(device).set_precision(torch, value)

    def apply_to_model(self, value: str, model: torch.nn.Module, setup: Setup) -> None:
        if value == "fp8":
            float8.convert(model)

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        import torch

        if half := half_type(value):
            options.around_forward.append(functools.partial(torch.autocast, dtype=half))
        options.scales_loss = value == "fp16"

    def for_scripts(self) -> BaseSwitch:
        return _ScriptPrecision()

    def attach(self, value: str, script: ScriptHooks) -> None:
        import torch

        for each in backends.every():  # The script has not chosen its device yet.
            each.set_precision(torch, value)
        if half := half_type(value):
            script.around_model_calls(functools.partial(_under_autocast, half))

    def check_first_step(self, value: str, has_loss_scale: bool) -> None:
        if value == "fp16" and not has_loss_scale:
            raise Unsupported("precision: fp16 needs a GradScaler, which only the script can place; try bf16")

    def edit(self, value: str, device_type: str) -> Edit:
        if value in _HALVES:
            opening = f'with torch.autocast("{device_type}", torch.{_HALVES[value]}):'
            lines = [opening, "    output = model(...)", "output = output.float()  # or each of its tensors"]
            return Edit("around the model's call", lines, f"{value}=True")
        is_on = value == "tf32"
        flags = [f"torch.backends.{each}.allow_tf32 = {is_on}" for each in ("cuda.matmul", "cudnn")]
        return Edit("after the imports", flags, f"tf32={is_on}")

    def refusal(self, value: str, device: torch.device) -> str | None:
        import torch

        return backend(device).lacks(torch, device, value)

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not trace.product_types:
            # CUDA graphs and generated GEMM kernels bypass the operators.
            return Evidence(
                "unverified" if trace.is_compiled else "nothing_to_act_on", "no matrix product was seen"
            )
        text = "matrix products: " + ", ".join(f"{n} in {kind}" for kind, n in trace.product_types.items())
        if value == "fp8" and trace.is_compiled and value not in trace.product_types:
            return Evidence("unverified", text)  # The compiler may have made its own kernels for them.
        if value in ("bf16", "fp16", "fp8"):
            return verdict(value in trace.product_types, text)
        if trace.tf32 is not None:
            text += f"; TF32 is {'on' if trace.tf32 else 'off'}"
        return verdict("fp32" in trace.product_types and bool(trace.tf32) == (value == "tf32"), text)

    def warning(self, value: str | None, trace: OperatorTrace) -> str | None:
        kind = value or trace.precision
        if not backend(trace.device).emulates(kind):
            return None
        text = f"this {trace.device.type.upper()} has no {kind} arithmetic, {EMULATED}"
        return f"{text}, and its speed means nothing" if kind == "fp8" else text


class _ScriptPrecision(Precision):
    """A script has a precision of its own, which stays unless the setting is given."""

    description = "autocast around the model's call"
    choices = (*AUTOCAST_CHOICES, None)
    default = None

    def worth_trying(self, place: Place) -> list[str]:
        """Only the script itself can place the GradScaler that fp16 needs."""
        return [value for value in super().worth_trying(place) if value != "fp16"]

    def promise(self, seen: ScriptFacts) -> float:
        return 0 if seen.precision in (*_HALVES, "fp8") else seen.model_share

    def evidence(self, value: str | None, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        found = super().evidence(value or trace.precision, setup, trace)
        assert found
        if value is None:
            return Evidence("in_effect", found.seen) if found.state == "acted" else None
        if value in ("fp32", "tf32") and _HALVES.keys() & trace.product_types.keys():
            return verdict(False, found.seen)
        return found


def half_type(name: str) -> torch.dtype | None:
    """Gives the type for autocast. Under `fp8`, all but the linear layers run in bf16."""
    import torch

    return {"bf16": torch.bfloat16, "fp16": torch.float16, "fp8": torch.bfloat16}.get(name)


def _under_autocast(half: torch.dtype, model: object, run: Run) -> Run:
    """The outputs go back in fp32, which is what the rest of the script expects."""
    import torch
    from torch.utils._pytree import tree_map_only

    weight = next(model.parameters()) if isinstance(model, torch.nn.Module) else None
    on_gpu = torch.cuda.is_initialized() if weight is None else weight.is_cuda
    if _script_autocasts(on_gpu) or getattr(weight, "dtype", None) in (torch.bfloat16, torch.float16):
        return run

    def in_half(*args: Any, **kwargs: Any) -> Any:
        with torch.autocast("cuda" if on_gpu else "cpu", half):
            output = run(*args, **kwargs)
        return tree_map_only(torch.Tensor, lambda each: each.float() if each.dtype == half else each, output)

    return in_half


def _script_autocasts(on_gpu: bool) -> bool:
    import torch

    if on_gpu:
        return torch.is_autocast_enabled()
    if hasattr(torch, "get_autocast_dtype"):
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()  # before torch 2.4
