"""The optimiser's update as one kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.records import Evidence
from stepbench.switches.base import BaseSwitch, Observation, Place, StepOptions, verdict

if TYPE_CHECKING:
    from stepbench.settings.training import DeviceSettings


class FusedOptimizer(BaseSwitch):
    name = "fused_optimizer"
    values = bool
    default = False
    description = "PyTorch's fused optimiser kernels"
    added = False
    position = 110

    def worth_trying(self, place: Place) -> list[bool]:
        return [True]

    def apply_to_step(self, value: bool, options: StepOptions) -> None:
        # None, not False, leaves torch its default: multi-tensor on a GPU.
        options.optimizer["fused"] = value or None

    def evidence(self, value: bool, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not value:
            return None
        if settings.optimizer == "lamb":
            return verdict(None, "LAMB has only its multi-tensor form")
        fused = [name for name in seen.operators if name.startswith("aten::_fused_") and name.endswith("_")]
        return verdict(bool(fused), ", ".join(fused) or "no fused optimiser kernel ran")
