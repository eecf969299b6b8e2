"""Changes the options of a script's DataLoaders, for the switches that act on them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from stepbench.switches.base import Run, ScriptHooks


def change_options(script: ScriptHooks, change: Callable[[dict[str, Any]], None]) -> None:
    """Lets `change` edit the arguments of each new loader. It sees the edits of later switches."""
    from torch.utils.data import DataLoader

    def with_changes(init: Run) -> Run:
        def changed_init(*args: Any, **kwargs: Any) -> None:
            call = inspect.signature(init).bind(*args, **kwargs)
            change(call.arguments)
            init(*call.args, **call.kwargs)

        return changed_init

    script.wrap(DataLoader, "__init__", with_changes)
