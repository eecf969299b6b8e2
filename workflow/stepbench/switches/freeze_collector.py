"""Spares Python's garbage collector the objects that exist when training begins, such as a dataset's."""

from __future__ import annotations

import gc

from stepbench.switches.base import BaseSwitch, Edit, Place, Run, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict


class FreezeCollector(BaseSwitch):
    name = "freeze_collector"
    description = "calls `gc.freeze()` when its model is first trained"
    choices = (False, True)
    default = False
    scope = "scripts"
    suits_few_scripts = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [True]

    def promise(self, seen: ScriptFacts) -> float:
        return seen.share("garbage", "collecting")

    def attach(self, value: bool, script: ScriptHooks) -> None:
        import torch

        is_frozen = False

        def after_freezing(model: object, run: Run) -> Run:
            nonlocal is_frozen
            if torch.is_grad_enabled() and not is_frozen:
                is_frozen = True
                gc.collect()
                gc.freeze()
            return run

        script.around_model_calls(after_freezing)

    def edit(self, value: bool, device_type: str) -> Edit:
        return Edit("just before the training loop", ["import gc", "gc.collect()", "gc.freeze()"])

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if not gc.isenabled():
            return verdict(False, "the script switches the collector off")
        # Python 3.12 starts with a few hundred objects of its own in the frozen generation.
        is_frozen = gc.get_freeze_count() > 10_000
        return verdict(is_frozen, f"the collector {'skips' if is_frozen else 'visits'} the older objects")
