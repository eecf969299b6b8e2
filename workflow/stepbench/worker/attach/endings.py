"""Decides what becomes of a run when the script ends by itself, or is about to act outside its files."""

from __future__ import annotations

import sys

from stepbench.worker import clock
from stepbench.worker.attach.imports import Imports
from stepbench.worker.attach.script_loop import ScriptLoop
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.protocol import DONE, FAILED, FEWEST_STEPS, SURVEYS, LookAhead, rank_file
from stepbench.worker.race.divergence import blames_its_loss
from stepbench.worker.race.echoes import echo_the_metric
from stepbench.worker.worker import Worker


def exit_handler_of(worker: Worker, watcher: Watcher, imports: Imports) -> ExitHandler:
    if worker.request.task == "race":
        return RaceExitHandler(worker, watcher, imports)
    return (
        SurveyExitHandler(worker, watcher) if worker.request.task in SURVEYS else ExitHandler(worker, watcher)
    )


class ExitHandler:
    """Serves a task of a fixed number of steps, whose report stands only if it was already whole."""

    def __init__(self, worker: Worker, watcher: Watcher) -> None:
        self._worker, self._watcher = worker, watcher
        self._channel, self._report = worker.channel, worker.report

    def script_exits(self, exit_error: Exception | None) -> None:
        """Ends the process at once. Our profiler may be running, and would crash.

        `exit_error` stands for an exit status other than 0.
        """
        if error := getattr(sys, "last_value", None) or exit_error:
            self._script_failed(error)
        else:
            self._script_finished()

    def stop_before(self, action: str) -> None:
        self._channel.end(FAILED)

    def _script_finished(self) -> None:
        if self._report.is_whole:
            self._channel.end()

    def _script_failed(self, error: Exception) -> None:
        if self._report.is_whole and self._watcher.on_crash:
            self._watcher.on_crash(error)


class SurveyExitHandler(ExitHandler):
    """A survey keeps whatever it has seen of the run."""

    def stop_before(self, action: str) -> None:
        self._end(about_to=action)

    def _script_finished(self) -> None:
        if 0 < self._report.warmup <= self._worker.recorder.count - FEWEST_STEPS:
            self._end(has_ended=True)
        super()._script_finished()

    def _end(self, has_ended: bool = False, about_to: str = "") -> None:
        assert isinstance(self._worker.loop, ScriptLoop)
        with self._channel.failing_on_error():
            if not self._report.ahead:
                self._worker.sum_up()
                self._report.ahead = LookAhead()
            self._report.ahead.was_kept_inside = bool(about_to)
            self._worker.loop.end_survey(has_ended, about_to and f"it was about to {about_to}")


class RaceExitHandler(ExitHandler):
    """A race keeps the curve so far, even that of a script which gives up on its loss."""

    def __init__(self, worker: Worker, watcher: Watcher, imports: Imports) -> None:
        super().__init__(worker, watcher)
        if worker.request.metric:
            echo_the_metric(imports, worker.request.metric)

    def stop_before(self, action: str) -> None:
        self._end(about_to=action)

    def _script_finished(self) -> None:
        if 0 < self._report.warmup < self._worker.recorder.count:
            self._end()
        super()._script_finished()

    def _script_failed(self, error: Exception) -> None:
        steps, log = self._worker.recorder.count, rank_file(self._worker.request.folder, 0, "log")
        if self._report.race and steps > 1 and blames_its_loss(log):
            self._report.race.has_given_up = True
            self._report.warmup = min(self._report.warmup, steps - 1)
            self._end()
        super()._script_failed(error)

    def _end(self, about_to: str = "") -> None:
        race = self._report.race
        assert race
        with self._channel.failing_on_error():
            race.tail_s = max(0, clock.now() - self._worker.recorder.last_ended)
            race.has_finished = not (about_to or race.has_given_up)
            race.stopped_by = about_to and f"it was about to {about_to}"
            self._worker.sum_up()
        self._channel.end(DONE if race.has_finished else FAILED)
