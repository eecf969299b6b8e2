"""Whether each rank holds all of the weights, gradients and moments, or a part of them."""

from __future__ import annotations

from typing import Any

from stepbench.switches.base import BaseSwitch, Numbers, Place, Setup, StepOptions
from stepbench.switches.precision import half_type
from stepbench.switches.trace import Evidence, OperatorTrace, verdict


class Sharding(BaseSwitch):
    name = "sharding"
    choices = ("none", "fsdp", "hsdp")
    default = "none"
    description = "DDP; FSDP2 over all ranks; or FSDP2 within each replica"
    position = 140

    def worth_trying(self, place: Place) -> list[str]:
        return ["none", "fsdp"] if place.ranks > 1 else []

    def parse(self, given: Any) -> Any:
        return "none" if given is None else given

    def check(self, value: str, setup: Setup) -> None:
        if value != "none" and setup.settings["accumulate_dtype"] != "fp32":
            raise ValueError(
                "accumulate_dtype: FSDP2 adds up gradients in the type that `allreduce_dtype` gives"
            )

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.sharding = value

    def late_refusal(self, value: str, error: str, warned: list[str]) -> str | None:
        if value == "none" or "mixed torch.Tensor and DTensor" not in error:
            return None
        return "a weight is used outside the call of its own block, where a rank holds only a part of it"

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if value == "none":
            return None
        if setup.ranks == 1:
            return verdict(None, "there is one rank")
        gathers, scatters = trace.count("c10d::_?all_?gather"), trace.count("c10d::_?reduce_scatter")
        replicas, shards = trace.mesh
        text = (
            f"a rank holds {trace.held_share:.0%} of the weights, as one of {shards} in each of {replicas} "
            f"{'replicas' if replicas > 1 else 'replica'}; "
            f"{gathers} all-gathers and {scatters} reduce-scatters"
        )
        return verdict(bool(gathers and scatters), text)


class Replicas(BaseSwitch):
    name = "replicas"
    choices = (None,)
    numbers = Numbers(int, ge=1)
    default = None
    description = "for `hsdp`; by default one per node, or two on a single node of 4, 6, 8... ranks"
    position = 150

    def check(self, value: int | None, setup: Setup) -> None:
        ranks = setup.ranks
        if value and setup.settings["sharding"] == "hsdp" and (ranks % value or ranks == value > 1):
            raise ValueError(f"replicas: {value} must divide the {ranks} ranks into groups of two or more")

    def apply_to_step(self, value: int | None, options: StepOptions) -> None:
        options.replicas = value

    def evidence(self, value: int | None, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            is_plain = setup.settings["sharding"] == "hsdp" and trace.mesh[0] == 1 < trace.mesh[1]
            return verdict(None, "these ranks make one replica, so `hsdp` is `fsdp`") if is_plain else None
        if setup.settings["sharding"] != "hsdp":
            return verdict(None, "only `hsdp` has replicas")
        return verdict(trace.mesh[0] == value, f"the mesh is {trace.mesh[0]} x {trace.mesh[1]}")


class GatherDtype(BaseSwitch):
    name = "gather_dtype"
    choices = ("fp32", "bf16")
    default = "fp32"
    description = "under `sharding`: the type in which weights are gathered and used"
    position = 160
    coarsens_rounding = True

    def check(self, value: str, setup: Setup) -> None:
        if value == "bf16" and setup.settings["precision"] not in ("bf16", "fp8"):
            raise ValueError("gather_dtype: bf16 needs `precision` bf16 or fp8")

    def apply_to_step(self, value: str, options: StepOptions) -> None:
        options.gather_type = half_type(value)

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if value == "fp32":
            return None
        if trace.mesh[1] == 1:
            return verdict(None, "nothing is sharded")
        kinds = trace.types_of("c10d::_?all_?gather")
        return verdict(value in kinds, f"gathered as {' and '.join(sorted(kinds))}")
