"""How many processes make a script's batches."""

from __future__ import annotations

import inspect
from typing import Any

from stepbench.switches.base import BaseSwitch, Edit, Numbers, Place, Run, ScriptHooks, Setup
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

    def attach(self, value: int, script: ScriptHooks) -> None:
        from torch.utils.data import DataLoader, IterableDataset

        def with_workers(init: Run) -> Run:
            def init_with_workers(*args: Any, **kwargs: Any) -> None:
                call = inspect.signature(init).bind(*args, **kwargs)
                given = call.arguments
                if isinstance(given["dataset"], IterableDataset) and given.get("num_workers", 0) != value:
                    script.refuse(
                        "loader_workers: its dataset is iterable, "
                        "and each worker might yield the same samples"
                    )
                given["num_workers"] = value
                if value == 0:
                    for name in _OPTIONS_OF_WORKERS:
                        given.pop(name, None)
                init(*call.args, **call.kwargs)

            return init_with_workers

        script.wrap(DataLoader, "__init__", with_workers)

    def edit(self, value: int, device_type: str) -> Edit:
        line = f"loader = torch.utils.data.DataLoader(..., num_workers={value})"
        return Edit("where the loader is made", [line], f"dataloader_num_workers={value}")

    def evidence(self, value: int | None, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if trace.loader_workers is None:
            return None if value is None else verdict(False, "no DataLoader was seen")
        seen = f"its loader has {trace.loader_workers} workers"
        return Evidence("in_effect", seen) if value is None else verdict(trace.loader_workers == value, seen)
