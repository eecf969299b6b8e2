"""Sets a process up once it has imported torch, and lets its task go on after each step."""

from __future__ import annotations

import atexit
import os
import sys
import time
from typing import Any

import torch
import torch.distributed as dist

from stepbench.switches.base import Run
from stepbench.worker import guard_client, ranks, tasks
from stepbench.worker.attach import hooks, outside
from stepbench.worker.attach.imports import Imports, replace
from stepbench.worker.attach.injector import SwitchInjector
from stepbench.worker.attach.script_loop import ScriptLoop
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.protocol import DONE, FAILED, FEWEST_STEPS, SURVEYS, TRIAL_SHARE, LookAhead
from stepbench.worker.race.echoes import echo_the_metric
from stepbench.worker.race.running import blames_its_loss
from stepbench.worker.worker import Worker


class Session:
    def __init__(self, channel: LauncherChannel, seed: int, imports: Imports) -> None:
        self._channel, self._rank_pid = channel, 0
        self._watcher = watcher = Watcher(channel, channel.request.startup_timeout_s)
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
        self._loop = ScriptLoop(watcher, channel, self._injector.setup, self._stop_before_side_effects)
        self._worker = Worker(channel, self._loop, watcher.recorder)
        self._imports, self._is_survey = imports, channel.request.task in SURVEYS
        self._exit_error: Exception | None = None
        self._is_race = channel.request.task == "race"
        if self._is_survey or self._is_race:
            replace(sys, "exit")(self._noting_failure)
        if self._is_race and channel.request.metric:
            echo_the_metric(imports, channel.request.metric)
        self._task = getattr(tasks, channel.request.task)(self._worker)
        next(self._task)
        atexit.register(self._exits)

    def _exits(self) -> None:
        """Ends a script that exits after its window. Our profiler may be running, and would crash."""
        if self._rank_pid != os.getpid():
            return
        report = self._channel.report
        if error := getattr(sys, "last_value", None) or self._exit_error:
            if (
                report.race
                and self._watcher.recorder.count > 1
                and blames_its_loss(self._channel.request.folder)
            ):
                report.race.has_given_up = True
                report.warmup = min(report.warmup, self._watcher.recorder.count - 1)
                self._end_race()
            if report.is_whole and self._watcher.on_crash:
                self._watcher.on_crash(error)
        elif self._is_race and 0 < report.warmup < self._watcher.recorder.count:
            self._end_race()
        elif self._is_survey and 0 < report.warmup <= self._watcher.recorder.count - FEWEST_STEPS:
            self._end_survey(has_ended=True)
        elif report.is_whole:
            self._channel.end()

    def _end_survey(self, has_ended: bool = False, about_to: str = "") -> None:
        with self._channel.failing_on_error():
            if not (report := self._channel.report).ahead:
                self._worker.sum_up()
                report.ahead = LookAhead()
            report.ahead.was_kept_inside = bool(about_to)
            self._loop.end_survey(has_ended, about_to and f"it was about to {about_to}")

    def _end_race(self, about_to: str = "") -> None:
        recorder, report = self._watcher.recorder, self._channel.report
        assert report.race
        with self._channel.failing_on_error():
            report.race.tail_s = max(0, time.perf_counter() - recorder.last_ended)
            report.race.has_finished = not (about_to or report.race.has_given_up)
            report.race.stopped_by = about_to and f"it was about to {about_to}"
            self._worker.sum_up()
        self._channel.end(FAILED if about_to or report.race.has_given_up else DONE)

    def _stop_before_side_effects(self) -> None:
        if self._is_race:
            outside.watch(self._imports, self._end_race)
        elif self._is_survey:
            outside.watch(self._imports, lambda action: self._end_survey(about_to=action))
        else:
            outside.watch(self._imports, lambda action: self._channel.end(FAILED))

    def _noting_failure(self, exit: Run) -> Run:
        def noted(status: object = None) -> None:
            self._exit_error = RuntimeError(status) if status else None
            exit(status)

        return noted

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
        if int(os.environ.get("LOCAL_WORLD_SIZE") or count) < count:
            channel.fail(
                "unsupported", f"its {count} ranks span several hosts, and a script's must be on one"
            )
        self._rank_pid = os.getpid()
        channel.report.began_s = time.time() - channel.request.launched_at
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
