"""Lets cuDNN time its kernels for each new shape of a convolution, and keep the fastest."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.switches.base import BaseSwitch, Edit, Place, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch

_CONVOLUTION = "aten::convolution$"


class CudnnBenchmark(BaseSwitch):
    name = "cudnn_benchmark"
    description = "sets `torch.backends.cudnn.benchmark`"
    choices = (False, True)
    default = False
    scope = "scripts"
    suits_few_scripts = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [True] if place.on_gpu else []

    def promise(self, seen: ScriptFacts) -> float:
        return seen.model_share / 4 if seen.ran(_CONVOLUTION) else 0

    def attach(self, value: bool, script: ScriptHooks) -> None:
        import torch

        torch.backends.cudnn.benchmark = True

    def edit(self, value: bool, device_type: str) -> Edit:
        return Edit("after the imports", ["torch.backends.cudnn.benchmark = True"])

    def refusal(self, value: bool, device: torch.device) -> str | None:
        return "cuDNN runs only on a GPU" if value and device.type == "cpu" else None

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        import torch

        if not value or trace.device.type == "cpu":
            return None
        if not torch.backends.cudnn.benchmark:
            return verdict(False, "the script switches cuDNN's benchmark mode off")
        if trace.count(_CONVOLUTION):
            return verdict(True, "its convolutions ran in cuDNN's benchmark mode")
        if trace.is_compiled:
            return Evidence("unverified", "no convolution is visible in the compiled code")
        return verdict(False, "no convolution ran")
