"""Records what a launch depended on, before its result is stored."""

import re
from datetime import datetime
from pathlib import Path

from stepbench.analysis.stored_results import StoredResults
from stepbench.dependencies.index import DependencyIndex
from stepbench.errors import InputError
from stepbench.launch.launcher import Launched
from stepbench.records import Failure, Request
from stepbench.store.masking import Secrets
from stepbench.worker.attach.file_reads import SOURCES

_SAVED_STATE = re.compile(r"(?i)ckpt|checkpoint|\.(pth?|safetensors|distcp)$")
"""Torch and safetensors write these from compiled code, which Python does not see."""


def record(
    progress: StoredResults, request: Request, launched: Launched, started_ns: int, is_repeat: bool
) -> None:
    """Raises if a file was edited under the point's runs. A repeat takes files as they are now."""
    point, outcome, found = request.point, launched.outcome, launched.files
    if found.missed and not outcome.failure:
        outcome.failure = Failure("no_effect", found.missed)
    if is_repeat or not point.origin or request.job.profiler:
        return
    index, secrets = DependencyIndex(progress.store, Path(request.cwd)), Secrets(point)
    if hidden := {name for name in (*found.seen, *found.wrote) if secrets.mask(name) != name}:
        found.warnings += ["a file with a secret in its name is not watched"] * bool(hidden - found.wrote)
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
            or _is_saved_by_a_run(name, now.mtime_ns, progress)
        ):
            wrote.add(name)
            carried += [name] * bool(seen and seen[0] > 0 and seen[1] <= started_ns and "cache" not in name)
        elif has_moved:
            edited.append(name)
        elif not is_new:
            read.append(name)
    index.record_products({name for name in wrote if name in found.seen or index.stat(name).size >= 0})
    if changed := edited or index.changes(point, point.shell):
        raise InputError(f"{changed[0]} has changed since the sweep began; run the same command again")
    index.record(point, read)
    outcome.carried, outcome.warnings = carried, outcome.warnings + found.warnings


def _is_saved_by_a_run(name: str, mtime_ns: int, progress: StoredResults) -> bool:
    return (
        bool(_SAVED_STATE.search(name))
        and not name.endswith((".py", ".sh", ".yaml", ".yml"))
        and any(
            _seconds(last.result.started) <= mtime_ns / 1e9 <= _seconds(last.result.finished)
            for last in progress.attempts.values()
        )
    )


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
