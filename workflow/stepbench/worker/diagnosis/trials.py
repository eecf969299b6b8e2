"""Follows the memory of a script's step, and then times its steps with each cure and without it, in turns."""

from __future__ import annotations

import math
import statistics

from stepbench.worker import clock, ranks
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.compiling import compiled_graphs
from stepbench.worker.diagnosis.cures import CURES, Cure, SkipSyncs
from stepbench.worker.diagnosis.protocol import TRIALS_SUFFIX, Trial, Trials
from stepbench.worker.diagnosis.script_memory import peak_of_a_step
from stepbench.worker.diagnosis.syncs import find_syncs
from stepbench.worker.protocol import FAILED, Step
from stepbench.worker.recorder import Steps

_MOST_ROUNDS, _LEAST_ROUNDS, _CURE_S = 10, 4, 10
"""After so many seconds, a cure gets only the least rounds."""
_TURN_S, _LEAST_TURN_STEPS = 0.2, 2
_SYNC_STEPS, _SYNC_S = 50, 3


class ScriptTrials:
    def __init__(self, watcher: Watcher, channel: LauncherChannel) -> None:
        self._watcher, self._channel, self._recorder = watcher, channel, watcher.recorder
        self._cures = [each(watcher) for each in CURES if each.name in channel.request.cures]
        self._found = Trials()

    def run(self) -> Steps:
        """Is called after the warm-up. It takes no more than the request's `steps`."""
        self._watcher.on_error = self._watcher.on_crash = self._give_up
        device, last_step = self._recorder.device, self._recorder.count + self._channel.request.steps
        cures = [each for each in self._cures if ranks.on_any_rank(each.prepare(), device)]
        yield from self._follow_the_memory()
        if device.type == "cuda":
            steps = max(1, min(_SYNC_STEPS, self._channel.request.steps // 10))
            self._found.syncs = yield from find_syncs(self._recorder, steps, _SYNC_S)
        if not ranks.on_any_rank(bool(self._found.syncs), device):
            cures = [each for each in cures if not isinstance(each, SkipSyncs)]
        self._save()
        for left, cure in zip(range(len(cures), 0, -1), cures):
            yield from self._try(cure, (last_step - self._recorder.count) // left)
            self._save()
        self._found.is_complete = True
        self._save()

    def _try(self, cure: Cure, most_steps: int) -> Steps:
        recorder, device = self._recorder, self._recorder.device
        step_s = ranks.largest(statistics.median(each.ms for each in recorder.read()) / 1000, device)
        period = int(ranks.largest(cure.period, device))
        periods = most_steps // period - 1
        least = math.ceil(_LEAST_TURN_STEPS / period)
        in_a_turn = max(least, min(math.ceil(_TURN_S / step_s / period), periods // (2 * _MOST_ROUNDS) - 1))
        turn, rounds = in_a_turn * period, min(_MOST_ROUNDS, periods // (2 * (in_a_turn + 1)))
        if rounds < _LEAST_ROUNDS:
            self._found.left_out.append(f"The script has too few steps to try {cure.doing}.")
            return
        trial, deadline = Trial(cure.name, line=cure.line, setting=cure.setting), clock.now() + _CURE_S
        self._found.trials.append(trial)
        for number in range(rounds):
            if number >= _LEAST_ROUNDS and ranks.on_any_rank(clock.now() > deadline, device):
                break
            times = {}
            for is_on in (True, False) if number % 2 else (False, True):
                cure.switch(is_on)
                yield from recorder.time(period + turn)
                times[is_on] = _plain_times(recorder.read(-turn))
            if all(times.values()):
                trial.with_ms.append(statistics.fmean(times[True]))
                trial.without_ms.append(statistics.fmean(times[False]))
        cure.switch(False)
        yield from recorder.time(period)

    def _follow_the_memory(self) -> Steps:
        if ranks.on_any_rank(compiled_graphs() > 0, self._recorder.device):
            self._found.left_out.append(
                "Its memory is not divided up, since compiled code hides its tensors."
            )
            return
        self._found.peak = yield from peak_of_a_step(self._watcher, self._channel.request.memory_limit_mb)
        if not self._found.peak:
            self._found.left_out.append(
                "Its memory is not divided up, since it resizes tensors, as FSDP does."
            )

    def _give_up(self, error: Exception) -> None:
        self._found.left_out.append(f"A trial raised {type(error).__name__}.")
        self._save()
        self._channel.end(FAILED)

    def _save(self) -> None:
        self._channel.save(TRIALS_SUFFIX, self._found)


def _plain_times(steps: list[Step]) -> list[float]:
    """Leaves out the chores, which the survey has timed."""
    plain = (each for each in steps if not (each.graphs or each.starts_epoch))
    return [each.ms - 1000 * (each.collecting_s + each.evaluation_s + sum(each.saves_s)) for each in plain]
