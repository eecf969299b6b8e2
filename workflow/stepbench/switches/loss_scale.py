"""How the loss of fp16 training is scaled."""

from __future__ import annotations

from stepbench.switches.base import (
    BaseSwitch,
    Numbers,
    Setup,
    StepOptions,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict


class InitialLossScale(BaseSwitch):
    name = "initial_loss_scale"
    numbers = Numbers(float, gt=0)
    default = 2.0**16
    description = "where a dynamic loss scale starts"
    position = 70

    def apply_to_step(self, value: float, options: StepOptions) -> None:
        options.initial_loss_scale = value

    def evidence(self, value: float, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        is_used = setup.settings["precision"] == "fp16" and setup.settings["loss_scale"] == "dynamic"
        if is_used or value == setup.defaults[self.name]:
            return None
        return verdict(None, "only fp16 has a dynamic loss scale")


class LossScale(BaseSwitch):
    name = "loss_scale"
    choices = ("dynamic",)
    numbers = Numbers(float, gt=0)
    default = "dynamic"
    description = "for `fp16`: `dynamic` or a number"
    position = 80

    def parse(self, given: object) -> object:
        """Zero is dynamic, as in the ONNX Runtime recipe."""
        return "dynamic" if given in (0, "0") else given

    def apply_to_step(self, value: str | float, options: StepOptions) -> None:
        options.static_loss_scale = None if value == "dynamic" else float(value)

    def evidence(self, value: str | float, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if value == "dynamic":
            return None
        if setup.settings["precision"] != "fp16":
            return verdict(None, "only fp16 scales the loss")
        scaled = trace.count("aten::_amp_foreach_non_finite_check_and_unscale_")
        return verdict(bool(scaled), f"{scaled} overflow checks in a step, at a scale of {value:g}")
