"""When gradients are averaged, and in what type they travel and add up."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from stepbench.records import Evidence
from stepbench.settings.names import hooks
from stepbench.switches.base import BaseSwitch, Observation, Place, StepOptions, verdict
from stepbench.switches.precision import half_type

if TYPE_CHECKING:
    from stepbench.settings.training import DeviceSettings

GradientType = Literal["fp32", "fp16", "bf16"]


class Allreduce(BaseSwitch):
    name = "allreduce"
    values = Literal["after_accumulation", "every_micro_batch"]
    default = "after_accumulation"
    description = "when gradients are averaged over ranks"
    added = False
    position = 40

    def worth_trying(self, place: Place) -> list[str]:
        return [self.default]

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.averages_every_micro_batch = value == "every_micro_batch"

    def evidence(self, value: str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if value != "every_micro_batch":
            return None
        early = seen.early_all_reduces
        return (
            _alone(settings)
            or _at_once(settings)
            or verdict(early > 0, f"all-reduces per micro-batch: {early}")
        )


class AllreduceDtype(BaseSwitch):
    name = "allreduce_dtype"
    values = GradientType
    default = "fp32"
    description = "the gradients' type on the wire"
    added = False
    position = 50

    def worth_trying(self, place: Place) -> list[str]:
        return ["bf16"] * (place.ranks > 1)

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.wire_type = half_type(value)

    def evidence(self, value: str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not (wanted := half_type(value)):
            return None
        return _alone(settings) or verdict(seen.sent_as == wanted, f"sent as {seen.sent_as}")


class AccumulateDtype(BaseSwitch):
    name = "accumulate_dtype"
    values = GradientType
    default = "fp32"
    description = "the gradients' type between micro-batches"
    added = False
    position = 60

    def worth_trying(self, place: Place) -> list[str]:
        return ["bf16"] * (place.accumulation > 1)

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.sum_type = half_type(value)

    def evidence(self, value: str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not (wanted := half_type(value)):
            return None
        return _at_once(settings) or verdict(seen.summed_as == wanted, f"summed as {seen.summed_as}")


def _alone(settings: DeviceSettings) -> Evidence | None:
    return verdict(None, "there is one rank") if hooks(settings).ranks() == 1 else None


def _at_once(settings: DeviceSettings) -> Evidence | None:
    return verdict(None, "there is one micro-batch") if settings.accumulation == 1 else None
