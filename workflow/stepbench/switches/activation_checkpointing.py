"""Trades a second forward pass for the memory of activations."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from stepbench.records import Evidence
from stepbench.switches.base import BaseSwitch, Observation, Place, verdict

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings


class ActivationCheckpointing(BaseSwitch):
    name = "activation_checkpointing"
    values = bool
    default = False
    description = "recompute each block in the backward pass"
    added = False
    position = 120

    def worth_trying(self, place: Place) -> list[bool]:
        return [False, True]

    def apply_to_model(self, value: bool, model: torch.nn.Module, settings: DeviceSettings) -> None:
        from torch.utils.checkpoint import checkpoint

        from stepbench.worker.layers import blocks

        for block in blocks(model) if value else []:
            block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)

    def evidence(self, value: bool, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not value:
            return None
        if seen.recomputed:
            return verdict(True, f"{seen.recomputed} forward operators ran again in the backward pass")
        if seen.options.compiles:
            return Evidence("unverified", "recomputation is not visible in the compiled code")
        return verdict(
            False, "nothing was recomputed; blocks must be members of a ModuleList or a Sequential"
        )
