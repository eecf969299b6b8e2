"""Puts users' code under the guard on files: what it may really change, and where its other writes go."""

import functools
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import msgspec

from stepbench import programs
from stepbench.errors import InputError
from stepbench.guard import mounts, prepared, processes
from stepbench.guard.caches import caches
from stepbench.guard.journal import Journal, Topic
from stepbench.guard.layers import SUFFIX, Layers
from stepbench.guard.policy import Policy
from stepbench.launch import checkouts
from stepbench.records import Checkout, Point, Request, digest
from stepbench.store import Store, remove_tree
from stepbench.worker import guard_client

EVERYTHING = "/"
"""Under `writes`, this switches the guard off."""
T = TypeVar("T")


@dataclass
class GuardLog:
    """Holds what the supervisors of one run on one host have noted."""

    has_begun: bool = False
    refusals: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)


def is_guarded(point: Point) -> bool:
    """Says whether a point runs under the guard. A built-in workload need not: it writes only results."""
    return programs.of(point).runs_users_code and EVERYTHING not in point.writes


class RunView:
    """Holds the file layers that one launch sees. They lie among the results, which every host can reach."""

    def __init__(self, request: Request) -> None:
        self._request, point = request, request.point
        self._store = Store(Path(request.results).resolve())
        views = self._store.scratch / "views"
        # A parity pass may run other code under the same id.
        host = platform.node()  # The data may lie beside files that only this host has.
        key = digest(
            msgspec.to_builtins([point.id, point.argv, point.env, point.checkout, point.interpreter, host])
        )
        self._prepared = views / f"prepared-{key}{SUFFIX}"
        self._needs_a_fresh_start = self._prepared.with_suffix(".unusable")
        self._top = views / f"run-{digest(request.folder)}{SUFFIX}"
        # A command's steps cannot be seen, so its data cannot be told from its checkpoints. Nor can they on
        # several nodes, where a network file system may hide from one node that the layer has been set aside.
        can_keep_data = programs.of(point).has_worker and point.nodes == 1
        keeps_data = can_keep_data and not self._needs_a_fresh_start.exists()
        self.layers = Layers(str(self._top), str(self._prepared) if keeps_data else None)
        self.starts_prepared = keeps_data and self._prepared.exists()

    @contextmanager
    def laid_out(self) -> Iterator[None]:
        """Makes the top layer, names the layers in the request, and removes the top one afterwards."""
        self._top.parent.mkdir(parents=True, exist_ok=True)
        try:
            if self.starts_prepared:
                prepared.tidy(str(self._prepared))
            for folder in (Path(each) for each in self._request.point.writes):
                if not folder.exists():
                    folder.mkdir(parents=True, exist_ok=True)
            # A script may have chosen the same folder for its output, and expect it empty or clear it out.
            for ours in (*self._store.own_entries(), Path(self._request.folder).resolve()):
                self.layers.hide(str(ours))
            if self._request.point.checkout:
                checkouts.lay_over(self._request.point.checkout, self.layers)
            self._request.layers = self.layers.roots
            yield
        finally:
            for layer in list(self._top.parent.glob(f"{self._top.stem}*{SUFFIX}")):  # Nodes add their own.
                remove_tree(layer)
            Path(f"{self._top}.lock").unlink(missing_ok=True)

    def start_afresh(self, from_now_on: bool) -> None:
        """Drops the prepared data. With `from_now_on`, none is kept for the point's later launches."""
        remove_tree(self._prepared)
        Path(f"{self._prepared}.open").unlink(missing_ok=True)
        if from_now_on:
            self._needs_a_fresh_start.touch()
        else:
            self._needs_a_fresh_start.unlink(missing_ok=True)


def policy(request: Request, env: Mapping[str, str], local: Path, ours: Iterable[Path]) -> Policy:
    """Builds the guard's policy for one run on this host. `ours` are further folders made for that run."""
    given = [request.folder, request.features, *request.inputs.values()]
    if request.checkpoint:
        given.append(str(Path(request.checkpoint).parent))
    writable = [local, *ours, *(Path(each) for each in (*given, *request.point.writes) if each)]
    top, *below = request.layers
    usual = Policy(
        top,
        str(local.resolve()),
        below[0] if below else None,
        _writable(writable, env, Path(request.cwd)),
        _temporary(env),
    )
    if request.point.nodes == 1:
        return usual
    table = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
    return replace(
        usual,
        own_layer=f"{top.removesuffix(SUFFIX)}-{local.name}{SUFFIX}",
        mounts=mounts.shared_by_mount_point(table, map(os.path.realpath, (top, request.cwd))),
    )


def collect(local: Path) -> GuardLog:
    """Reads the guard's journal and removes the run's temporary files. Call it once the run has ended."""
    journal = Journal(str(local))
    entries = list(dict.fromkeys(journal.news()))
    journal.close()

    def texts(wanted: Topic) -> list[str]:
        return [text for topic, text in entries if topic == wanted]

    for path in texts(Topic.TEMPORARY):
        remove_tree(Path(path))
    return GuardLog(bool(texts(Topic.BEGAN)), texts(Topic.REFUSAL), texts(Topic.NOTE), texts(Topic.READ))


def call(function: Callable[[], T], cwd: Path) -> T:
    """Calls a function that runs users' code outside any run, in a guarded copy of this process.

    Whatever it writes is dropped when it returns.
    """
    with tempfile.TemporaryDirectory(prefix="stepbench-", ignore_cleanup_errors=True) as folder:
        (local := Path(folder, "local").resolve()).mkdir()
        writable = _writable([local], os.environ, cwd)
        _policies[:] = [
            Policy(f"{local.parent}/call{SUFFIX}", str(local), None, writable, _temporary(os.environ))
        ]
        try:
            return processes.call(_policies[0], function)
        finally:
            _policies.clear()
            collect(local)


_policies: list[Policy] = []
"""Holds the policy of `call` while that lasts."""


@contextmanager
def at_commit(checkout: Checkout) -> Iterator[None]:
    """Shows this process the working tree as it was at a commit. It works only inside `call`."""
    if not _policies:
        raise InputError("commit: it needs the guard on files, which does not work on this machine")
    usual = _policies[0]
    folder = Path(tempfile.mkdtemp(dir=usual.local))
    try:
        # It is laid out in an empty view, without what another commit's code has written.
        _adopt(replace(usual, layer=f"{tempfile.mkdtemp(dir=folder)}/empty{SUFFIX}"), folder)
        checkouts.lay_over(checkout, Layers(layer := f"{folder}/commit{SUFFIX}"))
        _adopt(replace(usual, layer=layer), folder)
        yield
    finally:
        _adopt(usual, folder)


def _adopt(policy: Policy, folder: Path) -> None:
    (file := folder / "policy.json").write_bytes(msgspec.json.encode(policy))
    if not guard_client.ask(guard_client.NEW_POLICY, str(file)):
        raise InputError("commit: the guard on files did not show the commit's files")


@functools.cache
def obstacle(beside: Path | None = None) -> str | None:
    """Says why the guard cannot work here, after trying it. The layer is tried in the folder `beside`."""
    with tempfile.TemporaryDirectory(prefix="stepbench-", dir=beside) as name:
        folder = Path(name).resolve()
        (files := folder / "files").mkdir()
        for each in ("changed", "kept"):
            (files / each).write_text("original")

        def write_and_read() -> list[str]:
            (files / "changed").write_text("private")
            return [(files / each).read_text() for each in ("changed", "kept")]

        why = "a trial write was not redirected, perhaps since the results' disk keeps no file modes"
        with tempfile.TemporaryDirectory(prefix="stepbench-") as local:
            try:
                seen = processes.call(Policy(str(folder / "layer"), local), write_and_read)
                if seen == ["private", "original"] and (files / "changed").read_text() == "original":
                    return None
            except processes.GuardError as error:
                why = str(error)
            except OSError as error:
                why = f"a trial write failed: {error.strerror or error}"
    return (
        f"your files cannot be protected on this machine ({why}); the guard needs Linux 5.9 or later. "
        f"To run without it, and let the runs change any file, pass `--writes {EVERYTHING}` or set "
        f"`writes: {EVERYTHING}`"
    )


def _writable(folders: list[Path], env: Mapping[str, str], cwd: Path) -> list[str]:
    return sorted({str(each.resolve()) for each in (*folders, *caches(env, cwd))})


def _temporary(env: Mapping[str, str]) -> list[str]:
    return sorted({os.path.realpath(each) for each in ("/tmp", "/dev/shm", env.get("TMPDIR") or "/tmp")})
