"""`torch.compile`, and what it reports of its work."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Literal

from stepbench.errors import Unsupported
from stepbench.records import Evidence
from stepbench.setting_names import hooks
from stepbench.training.switches.base import BaseSwitch, StepOptions, verdict
from stepbench.training.switches.layers import blocks

if TYPE_CHECKING:
    import torch

    from stepbench.training.evidence import Observation
    from stepbench.training.settings import DeviceSettings

_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")


class Compile(BaseSwitch):
    name = "compile"
    values = bool | Literal["blocks", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
    default = False
    description = "`torch.compile`: of the model, optionally with a mode, or once for all its `blocks`"
    added = False
    position = 100

    def check(self, value: bool | str, settings: DeviceSettings) -> None:
        if value and not settings.warmup_steps:
            raise ValueError("compile needs warmup_steps of 1 or more, or compiling would be timed")
        if value in _WITH_CUDA_GRAPHS and hooks(settings).shapes_vary():
            raise ValueError(
                f"compile: {value} would record a CUDA graph for every new length of this data, "
                "inside the timed steps; use `true` or `max-autotune-no-cudagraphs`"
            )

    def apply_to_model(self, value: bool | str, model: torch.nn.Module, settings: DeviceSettings) -> None:
        if value == "blocks":
            _compile_blocks(model, hooks(settings).shapes_vary())
        elif value:
            # Nothing is traced before the first call, so later switches still reach the compiled code.
            model.compile(mode=None if value is True else value)

    def apply_to_step(self, value: bool | str, options: StepOptions) -> None:
        options.compiles, options.replays_graphs = bool(value), value in _WITH_CUDA_GRAPHS

    def evidence(self, value: bool | str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not value:
            return None
        ran = seen.count("Torch-Compiled Region|CompiledFunction")
        return verdict(bool(compiled_graphs() and ran), f"graphs compiled: {compiled_graphs()}")


def compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def compile_seconds() -> float | None:
    if not compiled_graphs():
        return None
    return float(sys.modules["torch._dynamo.utils"].calculate_time_spent()["total_wall_time"])


def _compile_blocks(model: torch.nn.Module, shapes_vary: bool) -> None:
    """Blocks of one kind and size share a graph."""
    import torch

    if not (found := blocks(model)):
        raise Unsupported("compile: blocks needs layers that are members of a ModuleList or a Sequential")
    # Past this limit torch would leave blocks uncompiled, with no more than a warning.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 2 * len(found))
    for block in found:
        block.forward = torch.compile(block.forward, dynamic=shapes_vary or None)
