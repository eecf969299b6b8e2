"""How the loss of fp16 training is scaled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from stepbench.records import Evidence
from stepbench.settings.base import Positive
from stepbench.switches.base import BaseSwitch, Observation, StepOptions, verdict

if TYPE_CHECKING:
    from stepbench.settings.training import DeviceSettings


class InitialLossScale(BaseSwitch):
    name = "initial_loss_scale"
    values = Positive
    default = 2.0**16
    description = "where a dynamic loss scale starts"
    added = False
    position = 70

    def apply_to_step(self, value: float, options: StepOptions) -> None:
        options.initial_loss_scale = value

    def evidence(self, value: float, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        is_used = seen.options.scales_loss and seen.options.static_loss_scale is None
        if is_used or value == type(settings).model_fields[self.name].default:
            return None
        return verdict(None, "only fp16 has a dynamic loss scale")


class LossScale(BaseSwitch):
    name = "loss_scale"
    values = Literal["dynamic"] | Positive
    default = "dynamic"
    description = "for `fp16`: `dynamic` or a number"
    added = False
    position = 80

    def parse(self, given: object) -> object:
        """Zero is dynamic, as in the ONNX Runtime recipe."""
        return "dynamic" if given in (0, "0") else given

    def apply_to_step(self, value: str | float, options: StepOptions) -> None:
        options.static_loss_scale = None if value == "dynamic" else float(value)

    def evidence(self, value: str | float, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if value == "dynamic":
            return None
        if not seen.options.scales_loss:
            return verdict(None, "only fp16 scales the loss")
        scaled = seen.count("aten::_amp_foreach_non_finite_check_and_unscale_")
        return verdict(bool(scaled), f"{scaled} overflow checks in a step, at a scale of {value:g}")
