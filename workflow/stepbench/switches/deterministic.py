"""Only algorithms that give the same bits every time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stepbench import backends
from stepbench.switches.base import (
    BaseSwitch,
    Setup,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class Deterministic(BaseSwitch):
    name = "deterministic"
    choices = (False, True)
    default = False
    description = "only deterministic algorithms"
    position = 130

    def variables(self, value: bool) -> Mapping[str, str]:
        # Of every back end, since planning may not know which one a rank will meet.
        wanted = [each.deterministic_variables for each in backends.every() if value]
        return {name: text for variables in wanted for name, text in variables.items()}

    def configure_torch(self, value: bool, device: torch.device) -> None:
        import torch

        if value:
            torch.use_deterministic_algorithms(True)

    def late_refusal(self, value: bool, error: str, warned: list[str]) -> str | None:
        is_its_doing = value and "does not have a deterministic implementation" in error
        return error.split(",")[0] if is_its_doing else None

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        import torch

        if not value:
            return None
        on = torch.are_deterministic_algorithms_enabled()
        return verdict(on, f"deterministic algorithms are {'on' if on else 'off'}")
