"""Images with their channels innermost, which is the layout that fast convolution kernels use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stepbench.switches.base import BaseSwitch, Edit, Place, Run, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class ChannelsLast(BaseSwitch):
    """Only inputs are laid out anew. The weights stay, since safetensors would refuse to save them."""

    name = "channels_last"
    description = "gives its 2-D convolutions their input with the channels last"
    choices = (False, True)
    default = False
    scope = "scripts"
    suits_few_scripts = True
    _has_converted = False

    def worth_trying(self, place: Place) -> list[bool]:
        return [True]

    def promise(self, seen: ScriptFacts) -> float:
        return seen.model_share / 2 if seen.ran("aten::(conv2d|conv_transpose2d)") else 0

    def attach(self, value: bool, script: ScriptHooks) -> None:
        import torch

        def converting(forward: Run) -> Run:
            def converted(layer: object, input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
                if input.dim() == 4 and not input.is_contiguous(memory_format=torch.channels_last):
                    self._has_converted = True
                    input = input.contiguous(memory_format=torch.channels_last)
                return forward(layer, input, *args, **kwargs)

            return converted

        for kind in (torch.nn.Conv2d, torch.nn.ConvTranspose2d):
            script.wrap(kind, "forward", converting)

    def edit(self, value: bool, device_type: str) -> Edit:
        line = "images = images.contiguous(memory_format=torch.channels_last)"
        return Edit("before the model's call", [line])

    def late_refusal(self, value: bool, error: str, warned: list[str]) -> str | None:
        if value and "view size is not compatible" in error:
            return "the model calls `view` on a convolution's output, and would need `reshape` there"
        return None

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if self._has_converted:
            return verdict(True, "the input of a convolution was laid out anew")
        return verdict(False, "no Conv2d got an input in another layout")
