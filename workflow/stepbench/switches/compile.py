"""`torch.compile`, and what it reports of its work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.errors import Unsupported
from stepbench.switches.base import (
    BaseSwitch,
    Edit,
    Place,
    Run,
    ScriptFacts,
    ScriptHooks,
    Setup,
    StepOptions,
)
from stepbench.switches.layers import COMPILED_CALL, blocks, keep_out_of_copies, replace_forward, unwrapped
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
FIRST_REPLAY = 3
"""The first call of a CUDA graph warms it up, and the second records it."""


class Compile(BaseSwitch):
    name = "compile"
    choices = (False, True, "blocks", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")
    default = False
    description = "`torch.compile`: of the model, optionally with a mode, or once for all its `blocks`"
    position = 100
    starts_slowly = True
    coarsens_rounding = True  # Compiling again would also cost the twin more than all its steps.

    def worth_trying(self, place: Place) -> list[bool | str]:
        return [False, "blocks", True, "reduce-overhead"] if place.on_gpu else [False, "blocks", True]

    def promise(self, seen: ScriptFacts) -> float:
        return seen.model_share

    def check(self, value: bool | str, setup: Setup) -> None:
        if value and not setup.settings["warmup_steps"]:
            raise ValueError("compile needs warmup_steps of 1 or more, or compiling would be timed")
        if value in WITH_CUDA_GRAPHS and setup.shapes_vary:
            raise ValueError(
                f"compile: {value} would record a CUDA graph for every new length of this data, "
                "inside the timed steps; use `true` or `max-autotune-no-cudagraphs`"
            )

    def apply_to_model(self, value: bool | str, model: torch.nn.Module, setup: Setup) -> None:
        if value == "blocks":
            _compile_blocks(model, setup.shapes_vary)
        elif value:
            if type(model).forward.__module__.startswith("torch."):
                # The compiler starts at no function of torch's own, though it follows calls into them.
                forward = model.forward
                model.forward = lambda *args, **kwargs: forward(*args, **kwargs)
            # Nothing is traced before the first call, so later switches still reach the compiled code.
            model.compile(mode=None if value is True else value)

    def apply_to_step(self, value: bool | str, options: StepOptions) -> None:
        options.replays_graphs = value in WITH_CUDA_GRAPHS

    def attach(self, value: bool | str, script: ScriptHooks) -> None:
        import torch

        def compiled_call(model: object, run: Run) -> Run:
            # Evaluation stays as it is, since it would be compiled again in the middle of the window.
            if not (isinstance(model, torch.nn.Module) and torch.is_grad_enabled()):
                return run
            if COMPILED_CALL not in vars(model):  # It lies with the model, so that both can be freed.
                script.will_compile()
                vars(model)[COMPILED_CALL] = _compile_a_scripts_model(model, value)
            found = vars(model)[COMPILED_CALL]
            return run if found is None else found

        keep_out_of_copies(script)
        script.around_model_calls(compiled_call)

    def edit(self, value: bool | str, device_type: str) -> Edit:
        place = "once the model is made"
        if value == "blocks":
            loop = "for block in model.layers:  # or whatever its ModuleList or Sequential is called"
            return Edit(place, [loop, "    block.forward = torch.compile(block.forward)"])
        # The compiled wrapper renames every parameter, so it must stay out of checkpoints.
        use = "# Call `compiled` to train. Go on loading, saving and evaluating `model`."
        if value is True:
            return Edit(place, ["compiled = torch.compile(model)", use], "torch_compile=True")
        line = f'compiled = torch.compile(model, mode="{value}")'
        return Edit(place, [line, use], f'torch_compile_mode="{value}"')

    def evidence(self, value: bool | str, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        text = f"graphs compiled: {trace.graphs}"
        if value in WITH_CUDA_GRAPHS:
            text += (
                f"; CUDA graphs replayed in a step: {trace.replays}, and skipped by Inductor: {trace.skips}"
            )
        # `max-autotune` has done its tuning without them.
        return verdict(bool(trace.is_compiled and (trace.replays or value != "reduce-overhead")), text)


def _compile_a_scripts_model(model: torch.nn.Module, value: bool | str) -> Run | None:
    """Gives what to call in its place, or None where the model itself is now, or was already, compiled."""
    import torch

    if any(hasattr(each, "_orig_mod") or each._compiled_call_impl for each in (model, *model.children())):
        return None
    if value == "blocks":
        _compile_blocks(unwrapped(model), shapes_vary=False)
        return None
    return torch.compile(model, mode=value if isinstance(value, str) else None)


def _compile_blocks(model: torch.nn.Module, shapes_vary: bool) -> None:
    """Compiles each block apart, so that blocks of one kind and size share a graph."""
    import torch

    if not (found := blocks(model)):
        raise Unsupported("compile: blocks needs layers that are members of a ModuleList or a Sequential")
    for block in found:
        replace_forward(block, torch.compile(block.forward, dynamic=shapes_vary or None))
    # Past this limit torch would leave blocks uncompiled, with no more than a warning.
    config = torch._dynamo.config
    config.cache_size_limit = max(config.cache_size_limit, 2 * len(found))
