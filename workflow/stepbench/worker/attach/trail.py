"""Follows a script as it is, and notes each step's learning rates and samples far beyond its first steps."""

from __future__ import annotations

import array
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepbench.switches.base import Run
from stepbench.worker import clock, ranks
from stepbench.worker.attach import batches
from stepbench.worker.attach.fast_forward import FastForward
from stepbench.worker.attach.imports import replace
from stepbench.worker.attach.probe import ScriptProbe
from stepbench.worker.attach.step_finder import Call
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.parity import outputs
from stepbench.worker.parity.recorder import ParityRecorder
from stepbench.worker.parity.rows import fingerprints
from stepbench.worker.parity.sketch import histogram
from stepbench.worker.parity.stand_ins import generator_states
from stepbench.worker.protocol import UNSEEN_SAMPLE, Evaluation
from stepbench.worker.recorder import Steps

_MOST_SAMPLES, _FIRST_INDEXES, _STEPS_AT_ONCE = 500_000, 8, 1000


class _Batch(NamedTuple):
    samples: list[int]
    histogram: Tensor | None


class ScriptTrail(ScriptProbe):
    def __init__(self, watcher: Watcher, channel: LauncherChannel, parity: ParityRecorder) -> None:
        super().__init__(watcher, channel, parity)
        self._found, self._samples = parity.found, 0
        self._is_sketching = self._reads_samples = self._follows_rates = True
        self._real_steps, self._in_training = 0, dict[int, list[Any]]()
        watcher.wrappers.append(self._noting_an_evaluation)
        replace(torch.utils.data.dataloader._BaseDataLoaderIter, "_next_index")(self._noting_indexes)
        replace(torch.optim.lr_scheduler.ReduceLROnPlateau, "step")(self._ending_the_schedule)

    def beside(self, steps: Steps) -> Steps:
        self._stop_sketching()
        self._reads_samples = False
        yield from self._noted(steps)
        self._reads_samples = True

    def follow(self) -> Steps:
        self._stop_sketching()
        request, recorder = self._channel.request, self._watcher.recorder
        FastForward(self._watcher).is_on = request.may_fast_forward
        deadline = clock.now() + request.look_ahead_s
        while (left := request.steps_ahead - recorder.count) > 0:
            if ranks.on_any_rank(clock.now() > deadline, recorder.device):
                return
            yield from self._noted(recorder.time(min(left, _STEPS_AT_ONCE), deadline - clock.now()))
            recorder.read()  # It lets go of the steps' tensors.

    def _noted(self, steps: Steps) -> Steps:
        for _ in steps:
            yield
            self._note_the_step()
            if self._follows_rates:
                self._parity.note_rates(self._watcher.optimizers)

    def _stop_sketching(self) -> None:
        if self._is_sketching:
            self._is_sketching = False
            self._watcher.wrappers.remove(self._noting)
            self._watcher.stop_telling_of_updates()

    def _fingerprint(self, call: Call) -> _Batch:
        batch, axis = call.batch, self._channel.report.batches.axis
        assert batch is not None
        counts = super()._fingerprint(call) if self._is_sketching else None
        if not batches.is_plain(batch) or batch.is_complex() or self._samples > _MOST_SAMPLES:
            return _Batch([], counts)
        if not self._reads_samples:
            return _Batch([UNSEEN_SAMPLE] * batch.shape[min(axis, batch.ndim - 1)], counts)
        rows = batch.detach() if call.ids is None or call.mask is None else call.ids * (call.mask != 0)
        rows = rows.movedim(min(axis, rows.ndim - 1), 0)
        if list(rows.shape[1:]) not in self._found.sample_shapes:
            self._found.sample_shapes = [*self._found.sample_shapes[:1], list(rows.shape[1:])]
        return _Batch(fingerprints(rows.reshape(len(rows), -1)).tolist(), counts)

    def _histograms_of_the_step(self) -> list[Tensor]:
        self._note_the_step()
        return [each.histogram for each in self._watcher.finder.fingerprints()]

    def _note_the_step(self) -> None:
        finder = self._watcher.finder
        self._parity.count_step(was_skipped=bool(finder.last.skipped))
        self._real_steps += not finder.last.step.replayed_calls
        samples = [sample for batch in finder.fingerprints() for sample in batch.samples]
        self._samples += len(samples)
        self._channel.append("samples", array.array("q", samples))

    def _noting_an_evaluation(self, model: object, run: Run) -> Run:
        """Sketches a trained model's first output in training, and its first in evaluation mode."""
        if self._found.evaluation or not (self._reads_samples and isinstance(model, nn.Module)):
            return run
        is_evaluating = not model.training and self._real_steps > 0
        if not self._watcher.trains(model) or not (is_evaluating or id(model) not in self._in_training):
            return run

        def noted(*args: Any, **kwargs: Any) -> Any:
            states, batch = generator_states(), batches.first_batch(args, kwargs)
            tensor = outputs.first_tensor(output := run(*args, **kwargs))
            sums = [] if tensor is None else outputs.as_json(outputs.sketched(tensor))
            if not is_evaluating:
                self._in_training[id(model)] = sums
            elif sums and batch is not None and batch.numel():
                counts, draws = histogram(batch, by_place=True).tolist(), states != generator_states()
                in_training = self._in_training.get(id(model), [])
                self._found.evaluation = Evaluation(self._real_steps, counts, draws, sums, in_training)
            return output

        return noted

    def _noting_indexes(self, next_index: Run) -> Run:
        """Notes the first indexes that the training's loader draws, which show its order."""

        def noted(iterator: Any) -> Any:
            rows = next_index(iterator)
            if not self._watcher.recorder.count and iterator._auto_collation:
                first = vars(iterator).setdefault("_stepbench_first", rows)
                self._found.first_indexes = [each for each in first if isinstance(each, int)][:_FIRST_INDEXES]
            return rows

        return noted

    def _ending_the_schedule(self, step: Run) -> Run:
        """Stops following rates that depend on the loss, once that is no longer a trained model's."""

        def noted(*args: Any, **kwargs: Any) -> Any:
            self._follows_rates = self._is_sketching
            return step(*args, **kwargs)

        return noted
