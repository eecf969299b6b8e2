"""TunableOp's choice of a solution for each shape. The passes tune and replay through `training.gemm`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.switches.base import (
    BaseSwitch,
    Place,
    Setup,
    backend,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class GemmTuning(BaseSwitch):
    name = "gemm_tuning"
    choices = (False, True)
    default = False
    description = "tune each GEMM shape once with TunableOp, and replay the result"
    scope = "ranks"
    position = 30
    starts_slowly = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [True] if any(each.has_tunable_op for each in place.backends) else []

    def refusal(self, value: bool, device: torch.device) -> str | None:
        if value and not backend(device).has_tunable_op:
            return "TunableOp exists only for CUDA and ROCm devices"
        return None

    def own_use(self, value: bool, setup: Setup, trace: OperatorTrace) -> None:
        """`evidence` already looks for that."""

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        import torch

        is_on = backend(trace.device).has_tunable_op and torch.cuda.tunable.is_enabled()
        if not value:
            if is_on and "PYTORCH_TUNABLEOP_ENABLED" not in setup.settings["env"]:
                return verdict(False, "false, but the shell's PYTORCH_TUNABLEOP_ENABLED turns it on")
            return None
        solutions = [result[2] for result in torch.cuda.tunable.get_results()]  # type: ignore[index]
        if not solutions or not is_on:
            return verdict(False, "no GEMM went through TunableOp")
        if changed := sum(solution != "Default" for solution in solutions):
            return verdict(True, f"{changed} of {len(solutions)} shapes have a tuned solution")
        return verdict(None, f"the default solution won for all {len(solutions)} shapes")
