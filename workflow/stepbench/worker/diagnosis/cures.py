"""Each cure takes one cause of slowness out of a running script, and can put it back."""

from __future__ import annotations

import collections
import copy
import gc
import math
import os
import sys
from contextlib import ExitStack
from typing import Any, ClassVar

import torch
from torch.optim import SGD, Adam, AdamW

from stepbench.backends import host
from stepbench.switches.base import Run
from stepbench.worker import ranks
from stepbench.worker.attach.imports import replace
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.diagnosis.protocol import CureName, Line
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.diagnosis.syncs import without_syncs

_KEPT_BATCHES = 4


class Cure:
    """It is made before the script has imported any of torch's functions by name."""

    name: ClassVar[CureName]
    doing: ClassVar[str]
    """Says what it does, as the words after "to try"."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.line: Line | None = None
        self.setting = ""
        self.period = 1
        """The cause's cost repeats after so many steps. The first period after a switch is not timed."""

    def prepare(self) -> bool:
        """Is called after the warm-up, and says whether the script has this cause."""
        raise NotImplementedError

    def switch(self, is_on: bool) -> None:
        raise NotImplementedError


class ReplayBatches(Cure):
    """Hands out recent batches again, in place of the loader's next ones."""

    name, doing = "replay_batches", "it without its loader"

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._is_on = False
        self._filled: set[int] = set()
        self._workers: dict[int, int] = {}
        self._recent: dict[int, collections.deque[Any]] = {}
        self._draws = collections.Counter[tuple[int, int]]()
        """These go by the `id` of the dataset, and the draws by the index of the step too."""
        self._usual_draws: dict[int, int] = {}
        replace(torch.utils.data.dataloader._BaseDataLoaderIter, "__next__")(self._replaying)

    def prepare(self) -> bool:
        """A loader that feeds the training is drawn from in every step, and one for evaluation is not."""
        steps = range(1, self._watcher.recorder.count)
        self._usual_draws = {
            dataset: min((self._draws[dataset, step] for step in steps), default=0)
            for dataset in self._recent
        }
        # Workers deliver their batches in bursts.
        periods = (
            math.ceil(self._workers[each] / draws) for each, draws in self._usual_draws.items() if draws
        )
        self.period = max([1, *periods])
        return any(self._usual_draws.values())

    def switch(self, is_on: bool) -> None:
        self._is_on = is_on

    def _replaying(self, next_batch: Run) -> Run:
        def replayed(iterator: Any) -> Any:
            dataset, step = id(iterator._dataset), self._watcher.recorder.count
            recent = self._recent.setdefault(dataset, collections.deque(maxlen=_KEPT_BATCHES))
            self._draws[dataset, step] += 1
            if self._is_on and self._draws[dataset, step] <= self._usual_draws.get(dataset, 0):
                self._filled.add(dataset)
                recent.rotate()
                return copy.copy(recent[0])  # A script may take its labels out of the batch.
            self._workers[dataset] = iterator._num_workers
            if dataset in self._filled:
                # The workers have filled their queues meanwhile, which would hide the wait for them.
                self._filled.remove(dataset)
                for _ in range(iterator._num_workers * (getattr(iterator, "_prefetch_factor", 0) or 0)):
                    next_batch(iterator)
            recent.append(copy.copy(batch := next_batch(iterator)))
            return batch

        return replayed


class PauseCollector(Cure):
    name, doing = "pause_collector", "it without the garbage collector"

    def prepare(self) -> bool:
        return gc.isenabled()

    def switch(self, is_on: bool) -> None:
        if is_on:
            gc.disable()
        else:
            gc.enable()


class NoAnomalyDetection(Cure):
    name, doing = "no_anomaly_detection", "it without anomaly detection"

    def __init__(self, watcher: Watcher) -> None:
        super().__init__(watcher)
        self._is_on = self._is_used_in_steps = False
        self._asked: tuple[Any, ...] = (False,)
        self._set_mode: Run = torch.set_anomaly_enabled
        replace(torch, "set_anomaly_enabled")(lambda _: lambda *modes: self._noted(*modes))

    def prepare(self) -> bool:
        return self._is_used_in_steps or torch.is_anomaly_enabled()

    def switch(self, is_on: bool) -> None:
        self._is_on = is_on
        self._set_mode(*((False,) if is_on else self._asked))

    def _noted(self, is_enabled: bool, *more: Any) -> None:
        """Both `set_detect_anomaly` and the context manager come here."""
        self._asked = (is_enabled, *more)
        if is_enabled and (line := Stack(sys._getframe()).innermost_line()):
            self.line = line
            self._is_used_in_steps |= self._watcher.recorder.count > 0
        self._set_mode(is_enabled and not self._is_on, *more)


class FewerThreads(Cure):
    """Gives torch this rank's share of the cores if it has more threads than that, and else half as many."""

    name, doing = "fewer_threads", "fewer threads"

    def prepare(self) -> bool:
        self._own = torch.get_num_threads()
        everywhere = torch.distributed.get_world_size() if ranks.are_joined() else 1
        peers = int(os.environ.get("LOCAL_WORLD_SIZE") or everywhere)
        share = max(1, host.cores() // peers)
        self._fewer = share if self._own > share else max(1, self._own // 2)
        self.setting = f"torch.set_num_threads({self._fewer})"
        return self._own > 1 and not self._watcher.recorder.is_on_gpu

    def switch(self, is_on: bool) -> None:
        torch.set_num_threads(self._fewer if is_on else self._own)


class FuseOptimizer(Cure):
    name, doing = "fuse_optimizer", "a fused optimiser"

    def prepare(self) -> bool:
        self._groups = [
            (optimizer, group, {key: group[key] for key in ("fused", "foreach")})
            for optimizer in self._watcher.optimizers
            for group in optimizer.param_groups
            if type(optimizer) in (Adam, AdamW, SGD) and not group.get("fused", True)
        ]
        return bool(self._groups)

    def switch(self, is_on: bool) -> None:
        for optimizer, group, own in self._groups:
            group.update({"fused": True, "foreach": None} if is_on else own)
            for weight in group["params"]:
                # Only the fused and the capturable update keep their count of steps on the device.
                if "step" in (state := optimizer.state.get(weight, {})):
                    state["step"] = state["step"].to(
                        weight.device if is_on or group.get("capturable") else "cpu"
                    )


class SkipSyncs(Cure):
    name, doing = "skip_syncs", "it without its waits for the GPU"

    def prepare(self) -> bool:
        self._changes = ExitStack()
        return self._watcher.recorder.is_on_gpu

    def switch(self, is_on: bool) -> None:
        recorder = self._watcher.recorder
        self._changes.close()
        if is_on:
            self._changes = without_syncs(recorder.device, lambda: recorder.count)


CURES = (ReplayBatches, PauseCollector, NoAnomalyDetection, FewerThreads, FuseOptimizer, SkipSyncs)
"""An error ends all trials, so the likeliest to raise one comes last."""
