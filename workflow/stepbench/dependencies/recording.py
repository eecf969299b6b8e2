"""Records what a launch depended on, before its result is stored."""

import re
from datetime import datetime
from pathlib import Path

from stepbench.dependencies.index import DependencyIndex
from stepbench.dependencies.reads import Reads
from stepbench.errors import InputError
from stepbench.hardware import variables
from stepbench.programs.base import Outcome
from stepbench.records import Request, Result
from stepbench.store import Store
from stepbench.store.masking import Secrets
from stepbench.worker.attach.file_reads import SOURCES

_SAVED_STATE = re.compile(r"(?i)ckpt|checkpoint|\.(pth?|safetensors|distcp)$")
"""Matches checkpoints, which torch and safetensors write from compiled code that Python does not see."""


def record(
    store: Store, request: Request, found: Reads, outcome: Outcome, started_ns: int, earlier: list[Result]
) -> None:
    """Records a launch's files, or raises if one was edited under its runs. `earlier` has results so far."""
    point = request.point
    if not point.origin or request.job.profiler:
        return
    index, secrets = DependencyIndex(store, Path(request.cwd)), Secrets(point)
    hidden = {name for name in (*found.seen, *found.wrote) if secrets.mask(name) != name}
    if hidden - found.wrote:
        found.warnings.append("a file with a secret in its name is not watched")
    wrote, read, edited, carried = found.wrote - hidden, list[str](), list[str](), list[str]()
    for name, seen in found.seen.items():
        if name in hidden:
            continue
        now = index.stat(name)
        is_new, has_moved = now.ctime_ns > started_ns, seen not in (None, (now.size, now.mtime_ns))
        # A shell or compiled code writes unseen. Code and recipes are more likely to have been edited.
        is_output = (is_new or has_moved) and not name.endswith(SOURCES)
        if (
            name in wrote
            or name in index.products
            or is_output
            or _is_saved_by_a_run(name, now.mtime_ns, earlier)
        ):
            wrote.add(name)
            if seen and seen[0] > 0 and seen[1] <= started_ns and "cache" not in name:
                carried.append(name)
        elif has_moved:
            edited.append(name)
        elif not is_new:
            read.append(name)
    index.record_products({name for name in wrote if name in found.seen or index.stat(name).size >= 0})
    if changed := edited or index.changes(point, point.shell):
        raise InputError(f"{changed[0]} has changed since the sweep began; run the same command again")
    index.record(point, read, filter(variables.is_the_users, found.variables - point.env.keys()))
    outcome.carried, outcome.warnings = carried, outcome.warnings + found.warnings


def _is_saved_by_a_run(name: str, mtime_ns: int, earlier: list[Result]) -> bool:
    return (
        bool(_SAVED_STATE.search(name))
        and not name.endswith((".py", ".sh", ".yaml", ".yml"))
        and any(_seconds(result.started) <= mtime_ns / 1e9 <= _seconds(result.finished) for result in earlier)
    )


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
