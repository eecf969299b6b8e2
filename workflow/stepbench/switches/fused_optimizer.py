"""The optimiser's update as one kernel."""

from __future__ import annotations

from typing import Any

from stepbench.switches.base import (
    LEAST_PROMISE,
    BaseSwitch,
    Edit,
    Place,
    Run,
    ScriptFacts,
    ScriptHooks,
    Setup,
    StepOptions,
)
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

_FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")
_FUSED = {"foreach": None, "fused": True}


class FusedOptimizer(BaseSwitch):
    name = "fused_optimizer"
    choices = (False, True)
    default = False
    description = "PyTorch's fused kernels for Adam, AdamW, SGD and Adagrad"
    position = 110

    def worth_trying(self, place: Place) -> list[bool]:
        return [True]

    def promise(self, seen: ScriptFacts) -> float:
        if not seen.ran(rf"Optimizer\.step#({'|'.join(_FUSABLE)})\."):
            return 0
        return max(seen.share("optimiser"), LEAST_PROMISE if seen.on_gpu else 0)

    def apply_to_step(self, value: bool, options: StepOptions) -> None:
        # None, not False, leaves torch its default: multi-tensor on a GPU.
        options.optimizer["fused"] = value or None

    def attach(self, value: bool, script: ScriptHooks) -> None:
        import torch

        def fused(init: Run) -> Run:
            def fused_init(optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
                try:
                    init(optimizer, *args, **{**kwargs, **_FUSED})
                except (RuntimeError, TypeError) as error:
                    script.refuse(f"fused_optimizer: {error}")
                optimizer.register_load_state_dict_pre_hook(_still_fused)

            return fused_init

        for name in _FUSABLE:
            script.wrap(getattr(torch.optim, name), "__init__", fused)

    def edit(self, value: bool, device_type: str) -> Edit:
        line = "optimizer = torch.optim.AdamW(..., fused=True)  # or its Adam, SGD or Adagrad"
        resuming = '# To resume an unfused checkpoint, first set "fused" to True in its "param_groups".'
        return Edit("where the optimiser is made", [line, resuming], 'optim="adamw_torch_fused"')

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if setup.settings.get("optimizer") == "lamb":
            return verdict(None, "LAMB has only its multi-tensor form")
        fused = [name for name in trace.operators if name.startswith("aten::_fused_") and name.endswith("_")]
        return verdict(bool(fused), ", ".join(fused) or "no fused optimiser kernel ran")


def _still_fused(optimizer: object, saved: dict[str, Any]) -> dict[str, Any]:
    """Edits a checkpoint as it is loaded, since its options replace those of the optimiser."""
    return {**saved, "param_groups": [{**group, **_FUSED} for group in saved["param_groups"]]}
