"""Trades a second forward pass for the memory of activations."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from stepbench.switches.base import (
    BaseSwitch,
    Place,
    Setup,
)
from stepbench.switches.layers import blocks
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class ActivationCheckpointing(BaseSwitch):
    name = "activation_checkpointing"
    choices = (False, True)
    default = False
    description = "recompute each block in the backward pass"
    position = 120

    def worth_trying(self, place: Place) -> list[bool]:
        return [False, True]

    def apply_to_model(self, value: bool, model: torch.nn.Module, setup: Setup) -> None:
        from torch.utils.checkpoint import checkpoint

        for block in blocks(model) if value else []:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if trace.recomputed:
            return verdict(True, f"{trace.recomputed} forward operators ran again in the backward pass")
        if trace.is_compiled:
            return Evidence("unverified", "recomputation is not visible in the compiled code")
        return verdict(
            False, "nothing was recomputed; blocks must be members of a ModuleList or a Sequential"
        )
