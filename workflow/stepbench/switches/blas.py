"""Which library multiplies matrices."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from stepbench import backends
from stepbench.errors import Unsupported
from stepbench.switches.base import (
    BaseSwitch,
    Place,
    Setup,
    backend,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


_VARIABLES = {
    library: variables for each in backends.every() for library, variables in each.blas_variables.items()
}


class Blas(BaseSwitch):
    name = "blas"
    choices = ("default", *_VARIABLES)
    default = "default"
    description = "the library for matrix products"
    scope = "ranks"
    position = 20

    def worth_trying(self, place: Place) -> list[str]:
        return list(place.backends[0].blas_variables) if len(place.backends) == 1 else []

    def variables(self, value: str) -> Mapping[str, str]:
        return _VARIABLES.get(value, {})

    def refusal(self, value: str, device: torch.device) -> str | None:
        if value != "default" and value not in backend(device).blas_variables:
            return f"{value} is not a library of this device"
        return None

    def prepare_process(self, value: str, device: torch.device) -> None:
        import torch

        if value == "default":
            return
        backend(device).prefer_blas(torch, value)
        if (library := backend(device).blas_in_effect(torch)) != value:
            raise Unsupported(f"blas: torch does not use {value} on this GPU, and keeps {library}")

    def evidence(self, value: str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        import torch

        library = backend(trace.device).blas_in_effect(torch)
        return verdict(value in ("default", library), f"torch prefers {library}") if library else None
