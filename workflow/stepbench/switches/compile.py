"""`torch.compile`, and what it reports of its work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from stepbench.records import Evidence
from stepbench.settings.names import hooks
from stepbench.switches.base import BaseSwitch, Observation, Place, StepOptions, verdict

if TYPE_CHECKING:
    import torch

    from stepbench.settings.training import DeviceSettings

WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
FIRST_REPLAY = 3
"""The first call of a CUDA graph warms it up, and the second records it."""


class Compile(BaseSwitch):
    name = "compile"
    values = bool | Literal["blocks", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
    default = False
    description = "`torch.compile`: of the model, optionally with a mode, or once for all its `blocks`"
    added = False
    position = 100
    starts_slowly = True

    def worth_trying(self, place: Place) -> list[bool | str]:
        return [False, "blocks", True, *["reduce-overhead"] * place.on_gpu]

    def check(self, value: bool | str, settings: DeviceSettings) -> None:
        if value and not settings.warmup_steps:
            raise ValueError("compile needs warmup_steps of 1 or more, or compiling would be timed")
        if value in WITH_CUDA_GRAPHS and hooks(settings).shapes_vary():
            raise ValueError(
                f"compile: {value} would record a CUDA graph for every new length of this data, "
                "inside the timed steps; use `true` or `max-autotune-no-cudagraphs`"
            )

    def apply_to_model(self, value: bool | str, model: torch.nn.Module, settings: DeviceSettings) -> None:
        from stepbench.worker.compiling import compile_blocks

        if value == "blocks":
            compile_blocks(model, hooks(settings).shapes_vary())
        elif value:
            if type(model).forward.__module__.startswith("torch."):
                # The compiler starts at no function of torch's own, though it follows calls into them.
                forward = model.forward
                model.forward = lambda *args, **kwargs: forward(*args, **kwargs)
            # Nothing is traced before the first call, so later switches still reach the compiled code.
            model.compile(mode=None if value is True else value)

    def apply_to_step(self, value: bool | str, options: StepOptions) -> None:
        options.compiles, options.replays_graphs = bool(value), value in WITH_CUDA_GRAPHS

    def evidence(self, value: bool | str, settings: DeviceSettings, seen: Observation) -> Evidence | None:
        if not value:
            return None
        ran = seen.count("Torch-Compiled Region|CompiledFunction")
        text = f"graphs compiled: {seen.graphs}"
        if value in WITH_CUDA_GRAPHS:
            text += f"; CUDA graphs replayed in a step: {seen.replays}, and skipped by Inductor: {seen.skips}"
        # `max-autotune` has done its tuning without them.
        return verdict(bool(seen.graphs and ran and (seen.replays or value != "reduce-overhead")), text)
