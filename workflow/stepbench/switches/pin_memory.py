"""Batches in page-locked memory, which a GPU copies faster."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.switches import loaders
from stepbench.switches.base import BaseSwitch, Edit, Place, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class PinMemory(BaseSwitch):
    name = "pin_memory"
    description = "forces `pin_memory` on its DataLoaders"
    choices = (False, True)
    default = False
    scope = "scripts"
    suits_few_scripts = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [True] if place.on_gpu else []

    def promise(self, seen: ScriptFacts) -> float:
        return seen.share("python") if seen.has_loader else 0  # The script's own lines copy the batch.

    def attach(self, value: bool, script: ScriptHooks) -> None:
        loaders.change_options(script, lambda given: given.update(pin_memory=True))

    def edit(self, value: bool, device_type: str) -> Edit:
        line = "loader = torch.utils.data.DataLoader(..., pin_memory=True)"
        return Edit("where the loader is made", [line], "dataloader_pin_memory=True")

    def refusal(self, value: bool, device: torch.device) -> str | None:
        return "only a GPU copies from pinned memory" if value and device.type == "cpu" else None

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if not trace.loader:
            return verdict(False, "no DataLoader was seen")
        is_pinned = trace.loader.pins_memory
        return verdict(is_pinned, f"its loader {'pins' if is_pinned else 'does not pin'} its batches")
