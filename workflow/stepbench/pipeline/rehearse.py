"""Implements `stepbench rehearse`, which takes each point's step on fake tensors in a process of its own."""

import functools
import multiprocessing
import os
import pkgutil
import resource
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from stepbench import programs
from stepbench.analysis.fitting import Forecast, Room, room_for
from stepbench.backends.base import Sheet
from stepbench.data.extraction import extract_part
from stepbench.data.shards import part_folder, whole_shard
from stepbench.guard.lifetime import die_with_parent
from stepbench.launch import guarding
from stepbench.measure.runner import DEFAULT_STEPS
from stepbench.records import Plan, Point, digest
from stepbench.records.rehearsal import Rehearsal, RehearsalRequest
from stepbench.store import Store
from stepbench.store.masking import Secrets

_STEPS = "stepbench.rank.rehearsal.steps"
_NOT_IN_A_STEP = (
    "steps",
    "warmup_steps",
    "timeout",
    "profile_steps",
    "machine",
    "hosts",
    "gemm_tuning",
    "blas",
    "memory_limit",
)


class Rehearser:
    def __init__(self, plan: Plan, sheet: Sheet | None) -> None:
        self._plan, self._sheet = plan, sheet
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload([_STEPS, "torch._dynamo"])
        points = [plan.points[member.point] for each in plan.experiments for member in each.members]
        self._rooms: dict[str, Room] = {
            point.id: room_for(point, plan.machine, sheet) for point in points if not point.source
        }
        self.on_gpu = any(room.on_gpu for room in self._rooms.values())
        self.fakes_cuda = self.on_gpu and self._apart("stepbench.rank.rehearsal.gpu:can_fake_cuda") is True

    def forecasts(self) -> Iterator[Forecast]:
        """Yields each point's forecast, in plan order. Points with the same step share one rehearsal."""
        with (
            tempfile.TemporaryDirectory(prefix="stepbench-") as scratch,
            ThreadPoolExecutor(self._plan.machine.threads) as pool,
        ):
            begun, listed, secrets = dict[str, Any](), [], Secrets(self._plan)
            for experiment in (each for each in self._plan.experiments if each.layout != "imports"):
                for member in experiment.members:
                    # A search rehearses only its baseline and each single change.
                    if sum(map(bool, member.choices)) > 1:
                        continue
                    point, notes = self._plan.points[member.point], list[str]()
                    request = self._request(point, Store(Path(scratch)), notes)
                    seen = {
                        name: value
                        for name, value in request.point.settings.items()
                        if name not in _NOT_IN_A_STEP
                    }
                    key = digest(
                        [
                            point.workload,
                            seen | {"compile": None},
                            request.features,
                            request.on_gpu,
                            point.ranks,
                        ]
                    )
                    if key not in begun:
                        begun[key] = pool.submit(self._rehearse, request)
                    listed.append((experiment.name, member.label, point, begun[key], notes))
            try:
                for name, label, point, ended, notes in listed:
                    name, label = secrets.mask(name), secrets.mask(label)
                    rehearsal = secrets.mask(ended.result())
                    yield Forecast(name, label, point, self._rooms[point.id], rehearsal, notes)
            finally:
                pool.shutdown(cancel_futures=True)

    def _request(self, point: Point, scratch: Store, notes: list[str]) -> RehearsalRequest:
        plan, settings, features = self._plan, dict(point.settings), None
        if point.features:
            wanted = plan.features[point.features]
            if all(
                whole_shard(part_folder(Store().features(wanted.name), part)) for part in range(wanted.parts)
            ):
                features = Store().features(wanted.name).absolute()
            elif wanted.dataset == "sample":
                extract_part(plan, wanted, 0, scratch, 1, say=lambda text: None)
                features = scratch.features(wanted.name)
            else:
                notes.append(f"synthetic data stands in for '{wanted.dataset}', which has not been read yet")
        if settings.get("transport") == "peer_copy" and point.workload == "tp_overlap":
            settings["transport"] = "collective"
            notes.append("collectives stand in for the copies between peers")
        if is_largest := point.ours("batch") == "max":
            notes.append("`batch: max` is rehearsed at a batch of 1")
        if point.interpreter:
            notes.append("it is rehearsed with this Python, and not with its own")
        if self._sheet and point.ours("device"):
            settings["device"] = "cuda"
        resolved = replace(point, settings=settings).resolved(1 if is_largest else None, DEFAULT_STEPS)
        folder = str(Path(plan.folder).absolute())
        return RehearsalRequest(
            resolved,
            folder,
            str(features) if features else None,
            self._rooms[point.id].on_gpu,
            self.fakes_cuda,
            not (sheet := self._rooms[point.id].sheet) or "bf16" in sheet.tflops,
        )

    def _rehearse(self, request: RehearsalRequest) -> Rehearsal:
        if programs.of(request.point).starts_own_ranks:
            return Rehearsal("unknown", "a script or a command cannot be rehearsed")
        if request.point.checkout:
            return Rehearsal("unknown", "only the working tree is rehearsed, and not a `commit`")
        found = self._apart(f"{_STEPS}:rehearse", request, request.folder, guarding.is_guarded(request.point))
        return found or Rehearsal("crashed", "its process ended without a word")

    def _apart(
        self, function: str, argument: object = None, folder: str = ".", is_guarded: bool = False
    ) -> Any:
        with ProcessPoolExecutor(1, self._context, initializer=_quietly, initargs=(folder,)) as pool:
            try:
                return pool.submit(_call, function, is_guarded, *filter(None, [argument])).result()
            except (BrokenProcessPool, ChildProcessError, RuntimeError, AssertionError, SystemExit):
                return None


def _quietly(folder: str) -> None:
    die_with_parent()
    os.chdir(folder)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _call(function: str, is_guarded: bool, *arguments: object) -> object:
    work = functools.partial(pkgutil.resolve_name(function), *arguments)
    return guarding.call(work, Path.cwd()) if is_guarded else work()
