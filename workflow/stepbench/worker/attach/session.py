"""Sets a process up once it has imported torch, and lets its task go on after each step."""

from __future__ import annotations

import atexit
import os
import sys
from typing import Any

import torch
import torch.distributed as dist

from stepbench.worker import guard_client
from stepbench.worker.attach import hooks
from stepbench.worker.attach.imports import Imports, Run, replace
from stepbench.worker.attach.injector import SwitchInjector
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.protocol import WorkerRequest
from stepbench.worker.tasks import Tasks


class Session:
    def __init__(self, orders: WorkerRequest, line: LauncherChannel, seed: int, imports: Imports) -> None:
        self._line, self._seed, self._watcher = line, seed, Watcher(line, orders.startup_timeout_s)
        self._rank_pid = 0
        torch.manual_seed(seed)
        hooks.install(self._watcher, imports)
        for owner, name in (
            (torch.profiler.profile, "__enter__"),
            (torch.profiler.profile, "start"),
            (torch.autograd.profiler.profile, "__enter__"),
        ):
            replace(owner, name)(self._refusing)
        self._outside = SwitchInjector(orders, self._watcher, line)
        self._watcher.on_first_optimizer, self._watcher.on_step = (
            self._part_from_other_ranks,
            self._step_ended,
        )
        self._task = getattr(Tasks(orders, self._watcher, line), orders.task)()
        next(self._task)
        atexit.register(self._exits)

    def _exits(self) -> None:
        """One that ends after the window has been timed. Our profiler may be running, and would crash."""
        is_a_rank = self._rank_pid == os.getpid()
        if is_a_rank and self._line.account.is_whole and not hasattr(sys, "last_value"):
            self._line.end()

    def _step_ended(self) -> None:
        if (steps := len(self._watcher.tally.taken)) == 1:
            self._line.claim(*_place())
            self._rank_pid = os.getpid()
            guard_client.ask(guard_client.TRAINING_BEGINS)
            self._outside.check()
        self._line.count(steps)
        try:
            next(self._task)
        except StopIteration:
            self._line.end()

    def _part_from_other_ranks(self) -> None:
        """All ranks have made the same model. Now they draw other batches, as they would have without us."""
        if torch.initial_seed() == self._seed and (rank := _place()[0]):
            torch.manual_seed(self._seed + rank)

    def _refusing(self, start: Run) -> Run:
        """Two profilers in one process crash it, and one slows the steps."""

        def refused(profiler: Any) -> Any:
            caller = sys._getframe(1)
            is_ours = caller.f_globals.get("__name__", "").startswith(("torch.", "stepbench."))
            if not is_ours and getattr(profiler, "enabled", True):
                place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
                self._line.fail("crashed", f"it runs a profiler of its own, at {place}; switch that off")
            return start(profiler)

        return refused


def _place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if dist.is_available() and dist.is_initialized():
        return dist.get_rank(), dist.get_world_size()
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if is_launched else (0, 1)
