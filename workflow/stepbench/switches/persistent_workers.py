"""Keeps a loader's workers from one epoch to the next."""

from __future__ import annotations

import weakref
from typing import Any

from stepbench.switches import loaders
from stepbench.switches.base import (
    LEAST_PROMISE,
    BaseSwitch,
    Edit,
    Place,
    Run,
    ScriptFacts,
    ScriptHooks,
    Setup,
)
from stepbench.switches.fingerprints import fingerprint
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
        from torch.utils.data import DataLoader

        # For each loader that we have changed, it holds the state with which its workers were started.
        states: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()

        def persist(given: dict[str, Any]) -> None:
            if given.get("num_workers") and not given.get("persistent_workers"):
                given["persistent_workers"], states[given["self"]] = True, b""

        def restarting_if_needed(start: Run) -> Run:
            """Kept workers would miss a change to the dataset, and a second loop would end the first."""

            def started(loader: Any) -> Any:
                if loader in states:
                    last, state = loader._iterator, fingerprint((loader.dataset, loader.collate_fn))
                    if last is not None and (last._rcvd_idx < last._send_idx or state != states[loader]):
                        loader._iterator = None
                    states[loader] = state
                return start(loader)

            return started

        loaders.change_options(script, persist)
        script.wrap(DataLoader, "__iter__", restarting_if_needed)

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
