"""Sets a process up once it has imported torch, and lets its task go on after each step."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from typing import Any

import torch
import torch.distributed as dist

from stepbench.switches.base import Run
from stepbench.worker import clock, guard_client, ranks, tasks
from stepbench.worker.attach import hooks, outside
from stepbench.worker.attach.endings import ExitHandler, exit_handler_of
from stepbench.worker.attach.exit_status import ExitStatus, error_of
from stepbench.worker.attach.imports import Imports, replace
from stepbench.worker.attach.injector import SwitchInjector
from stepbench.worker.attach.script_loop import ScriptLoop
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.heap import shuffle_the_heap
from stepbench.worker.placement import Placement
from stepbench.worker.protocol import TRIAL_SHARE
from stepbench.worker.worker import Worker


class Session:
    def __init__(self, channel: LauncherChannel, seed: int, imports: Imports, status: ExitStatus) -> None:
        self._channel, self._rank_pid, self._training_thread = channel, 0, 0
        self._watcher = watcher = Watcher(channel, channel.request.startup_timeout_s)
        shuffle_the_heap()
        torch.manual_seed(seed)
        self._seed = torch.initial_seed()  # A race shifts it.
        hooks.install(watcher, imports)
        for owner, name in (
            (torch.profiler.profile, "__enter__"),
            (torch.profiler.profile, "start"),
            (torch.autograd.profiler.profile, "__enter__"),
        ):
            replace(owner, name)(self._refusing)
        self._injector = SwitchInjector(watcher, channel)
        watcher.on_first_optimizer, watcher.on_step = self._part_from_other_ranks, self._step_ended
        loop = ScriptLoop(
            watcher,
            channel,
            self._injector.setup,
            lambda: outside.watch(imports, self._exit_handler.stop_before),
        )
        self._worker = Worker(channel, loop, watcher.recorder)
        self._exit_handler: ExitHandler = exit_handler_of(self._worker, watcher, imports)
        self._task = getattr(tasks, channel.request.task)(self._worker)
        next(self._task)
        atexit.register(lambda: self._exits(status.error))
        replace(os, "_exit")(self._watching_the_exit)

    def _exits(self, exit_error: Exception | None) -> None:
        if self._rank_pid == os.getpid():
            self._exit_handler.script_exits(exit_error)

    def _watching_the_exit(self, exit_at_once: Run) -> Run:
        """`os._exit` calls no `atexit` handler. A rank that `multiprocessing` has forked also ends by it."""

        def watched(status: int) -> None:
            if threading.get_ident() == self._training_thread:
                self._exits(error_of(status))
            exit_at_once(status)

        return watched

    def _step_ended(self) -> None:
        if (steps := self._watcher.recorder.count) == 1:
            self._become_a_rank()
        self._channel.count(steps)
        try:
            next(self._task)
        except StopIteration:
            self._channel.end()

    def _become_a_rank(self) -> None:
        """Claims a rank at the first update, which shows that this is no launcher or loader's worker."""
        channel, (rank, count) = self._channel, _place()
        try:
            channel.claim(rank, count)
        except FileExistsError:
            channel.fail(
                "crashed",
                f"a second process trains as rank {rank}; let the command start one training, "
                "and let that last for `warmup_steps` and `steps`",
            )
        if (
            Placement.from_environment().nodes == 1
            and int(os.environ.get("LOCAL_WORLD_SIZE") or count) < count
        ):
            channel.fail("unsupported", f"its {count} ranks span several hosts, and `nodes` is 1; set that")
        self._rank_pid, self._training_thread = os.getpid(), threading.get_ident()
        channel.report.began_s = clock.wall_time() - channel.request.launched_at
        guard_client.ask(guard_client.TRAINING_BEGINS)
        if channel.request.task == "trial" and (device := self._watcher.recorder.device).type == "cuda":
            torch.cuda.empty_cache()  # The limit holds only for blocks that are not cached yet.
            torch.cuda.set_per_process_memory_fraction(TRIAL_SHARE, device)
        has_loss_scale = self._watcher.finder.last.skipped is not None
        self._injector.check_first_step(self._watcher.recorder.device, has_loss_scale)

    def _part_from_other_ranks(self) -> None:
        """Reseeds by rank once all have the same model, so that each draws its own batches, as without us."""
        if torch.initial_seed() == self._seed and (rank := _place()[0]):
            torch.manual_seed(self._seed + rank)

    def _refusing(self, start: Run) -> Run:
        """Refuses a script's own profiler: two in one process crash it, and one slows the steps."""

        def refused(profiler: Any) -> Any:
            caller = sys._getframe(1)
            is_ours = caller.f_globals.get("__name__", "").startswith(("torch.", "stepbench."))
            if not is_ours and getattr(profiler, "enabled", True):
                place = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
                self._channel.fail("crashed", f"it runs a profiler of its own, at {place}; switch that off")
            return start(profiler)

        return refused


def _place() -> tuple[int, int]:
    """Gives this process's rank, and the number of ranks."""
    if ranks.are_joined():
        return dist.get_rank(), dist.get_world_size()
    is_launched = "TORCHELASTIC_RUN_ID" in os.environ
    return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if is_launched else (0, 1)
