"""When gradients are averaged, and in what type they travel and add up."""

from __future__ import annotations

from stepbench.switches.base import (
    BaseSwitch,
    Place,
    Setup,
    StepOptions,
)
from stepbench.switches.precision import half_type
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

_GRADIENT_TYPES = ("fp32", "fp16", "bf16")


class Allreduce(BaseSwitch):
    name = "allreduce"
    choices = ("after_accumulation", "every_micro_batch")
    default = "after_accumulation"
    description = "when gradients are averaged over ranks"
    position = 40

    def worth_trying(self, place: Place) -> list[str]:
        return [self.default]

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.averages_every_micro_batch = value == "every_micro_batch"

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if value != "every_micro_batch":
            return None
        early = trace.early_all_reduces
        return _alone(setup) or _at_once(setup) or verdict(early > 0, f"all-reduces per micro-batch: {early}")


class AllreduceDtype(BaseSwitch):
    name = "allreduce_dtype"
    choices = _GRADIENT_TYPES
    coarsens_rounding = True
    default = "fp32"
    description = "the gradients' type in the all-reduce"
    position = 50

    def worth_trying(self, place: Place) -> list[str]:
        return ["bf16"] if place.ranks > 1 else []

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.wire_type = half_type(value)

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not (wanted := half_type(value)):
            return None
        return _alone(setup) or verdict(trace.sent_as == wanted, f"sent as {trace.sent_as}")


class AccumulateDtype(BaseSwitch):
    name = "accumulate_dtype"
    choices = _GRADIENT_TYPES
    coarsens_rounding = True
    default = "fp32"
    description = "the gradients' type between micro-batches"
    position = 60

    def worth_trying(self, place: Place) -> list[str]:
        return ["bf16"] if place.accumulation > 1 else []

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.sum_type = half_type(value)

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not (wanted := half_type(value)):
            return None
        return _at_once(setup) or verdict(trace.summed_as == wanted, f"summed as {trace.summed_as}")


def _alone(setup: Setup) -> Evidence | None:
    return verdict(None, "there is one rank") if setup.ranks == 1 else None


def _at_once(setup: Setup) -> Evidence | None:
    return verdict(None, "there is one micro-batch") if setup.settings["accumulation"] == 1 else None
