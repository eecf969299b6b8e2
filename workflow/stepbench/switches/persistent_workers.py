"""Keeps a loader's workers from one epoch to the next."""

from __future__ import annotations

from typing import Any

from stepbench.switches import loaders
from stepbench.switches.base import LEAST_PROMISE, BaseSwitch, Edit, Place, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict


class PersistentWorkers(BaseSwitch):
    name = "persistent_workers"
    description = "forces `persistent_workers` on its DataLoaders that have workers"
    choices = (False, True)
    default = False
    scope = "scripts"
    position = 900  # It must see the workers that `loader_workers` gives.
    suits_few_scripts = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [True]

    def promise(self, seen: ScriptFacts) -> float:
        """The first look at a script may end before its first epoch does."""
        return max(LEAST_PROMISE, seen.share("epochs")) if seen.loader_workers else 0

    def attach(self, value: bool, script: ScriptHooks) -> None:
        def persist(given: dict[str, Any]) -> None:
            given["persistent_workers"] = bool(given.get("num_workers"))

        loaders.change_options(script, persist)

    def edit(self, value: bool, device_type: str) -> Edit:
        line = "loader = torch.utils.data.DataLoader(..., persistent_workers=True)"
        caveat = "# Its workers then keep their copy of the dataset, and see no later change to it."
        return Edit("where the loader is made", [line, caveat], "dataloader_persistent_workers=True")

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if trace.loader and trace.loader.keeps_workers:
            return verdict(True, "its loader keeps its workers")
        return verdict(False, "no DataLoader with workers was seen")
