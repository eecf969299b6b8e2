"""Lets a run of a race train undisturbed, until it ends, diverges or has used its time."""

from __future__ import annotations

import os
from typing import Any
from unittest.mock import patch

import torch

from stepbench.worker import ranks
from stepbench.worker.attach import batches
from stepbench.worker.protocol import rank_file
from stepbench.worker.race.loss_form import form_of
from stepbench.worker.race.protocol import RaceReport
from stepbench.worker.recorder import Steps
from stepbench.worker.worker import Worker

_FIRST_STRETCH, _LONGEST_STRETCH = 20, 1000
"""Between two stretches the clock stops, and the losses are read from the device."""
_STEPS_TO_DIVERGE = 10


def train_until_done(worker: Worker) -> Steps:
    request, recorder = worker.request, worker.recorder
    found = worker.report.race = RaceReport()
    yield from _first_step(found)
    log = os.open(rank_file(request.folder, 0, "log"), os.O_RDONLY)
    found.log_sizes.append(os.lseek(log, 0, os.SEEK_END))
    worker.report.warmup, last_step = request.warmup_steps, request.warmup_steps + request.steps
    worker.loop.open_window()
    left_s, delivered = request.length_s, 0
    while recorder.count < last_step and left_s > 0:
        first = recorder.count
        count = min(max(first, request.warmup_steps + _FIRST_STRETCH), _LONGEST_STRETCH, last_step - first)
        for _ in recorder.time(count, left_s):
            yield
            found.log_sizes.append(os.lseek(log, 0, os.SEEK_END))
        steps = recorder.read(first)
        left_s -= ranks.largest(sum(step.ms for step in steps) / 1000, worker.device)
        has_diverged = all(step.has_loss and step.loss is None for step in steps[-_STEPS_TO_DIVERGE:])
        if ranks.on_any_rank(has_diverged, worker.device):
            break
        if recorder.count >= 2 * delivered and recorder.count > request.warmup_steps:
            delivered = recorder.count  # Another rank may end the run.
            worker.sum_up()
        worker.loop.stop_before_side_effects()
    found.declared_steps = worker.loop.declared_steps()
    found.has_finished = worker.loop.is_endless and recorder.count >= last_step
    worker.sum_up()


def _first_step(found: RaceReport) -> Steps:
    backward = torch.autograd.backward

    def read_first(tensors: Any, *args: Any, **kwargs: Any) -> Any:
        if not (found.loss_form or torch.compiler.is_compiling()):
            found.loss_form = form_of(next(iter(batches.tensors(tensors))))
        return backward(tensors, *args, **kwargs)

    with patch.object(torch.autograd, "backward", read_first):
        yield
