"""How many processes make a script's batches."""

from __future__ import annotations

from typing import Any

from stepbench.switches import loaders
from stepbench.switches.base import BaseSwitch, Edit, Numbers, Place, ScriptFacts, ScriptHooks, Setup
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

_OPTIONS_OF_WORKERS = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


class LoaderWorkers(BaseSwitch):
    name = "loader_workers"
    description = "forces `num_workers` on its DataLoaders"
    choices = (None,)
    numbers = Numbers(int, ge=0, le=256)
    default = None
    scope = "scripts"

    def worth_trying(self, place: Place) -> list[int]:
        most = max(1, place.threads // place.ranks)
        return sorted({0, min(2, most), min(8, most)})

    def promise(self, seen: ScriptFacts) -> float:
        return seen.share("data", "waiting", "epochs") if seen.has_loader else 0

    def attach(self, value: int, script: ScriptHooks) -> None:
        from torch.utils.data import IterableDataset

        def with_workers(given: dict[str, Any]) -> None:
            if isinstance(given["dataset"], IterableDataset) and given.get("num_workers", 0) != value:
                script.refuse(
                    "loader_workers: its dataset is iterable, and each worker might yield the same samples"
                )
            given["num_workers"] = value
            if value == 0:
                for name in _OPTIONS_OF_WORKERS:
                    given.pop(name, None)

        loaders.change_options(script, with_workers)

    def edit(self, value: int, device_type: str) -> Edit:
        line = f"loader = torch.utils.data.DataLoader(..., num_workers={value})"
        return Edit("where the loader is made", [line], f"dataloader_num_workers={value}")

    def evidence(self, value: int | None, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not trace.loader:
            return None if value is None else verdict(False, "no DataLoader was seen")
        seen = f"its loader has {trace.loader.workers} workers"
        return Evidence("in_effect", seen) if value is None else verdict(trace.loader.workers == value, seen)
