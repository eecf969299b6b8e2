"""Takes a point's first steps, and sketches their losses, gradients and updates."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from stepbench import switches
from stepbench.records.probe import Probe
from stepbench.training import packed_attention
from stepbench.training.dropout import Dropout
from stepbench.training.loop import Step
from stepbench.training.probe.feed import Feed
from stepbench.training.schedules import Schedule
from stepbench.training.trainer import Trainer, seed_all
from stepbench.worker import stand_ins
from stepbench.worker.anchors import Anchors
from stepbench.worker.sketch import Sketcher, local
from stepbench.worker.stand_ins import KINKED, Widened

TRIES = 40
"""For a loss scale to fall far enough."""
IN_FP32 = {
    "precision": "fp32",
    "allreduce_dtype": "fp32",
    "accumulate_dtype": "fp32",
    "gather_dtype": "fp32",
    # Some kernels take only half types, and compiling again would cost more than all the steps.
    "attention": "auto",
    "compile": False,
}


def take(build: Callable[..., Trainer], steps: int) -> Probe:
    return _follow(build(), steps, is_twin=False)


def take_twin(build: Callable[..., Trainer], steps: int) -> Probe:
    """The same code in fp32, with other last bits. Its distance from the probe is what rounding does.

    The workload still sees its own settings, so a fault that hangs on one of them is in the twin too.
    """
    with torch.compiler.set_stance("force_eager"):
        with Widened():
            trainer = build(**IN_FP32)
        return _follow(trainer, steps, is_twin=True)


def _follow(trainer: Trainer, steps: int, is_twin: bool) -> Probe:
    settings, model = trainer.settings, trainer.model
    named = {name: each for name, each in model.named_parameters() if each.requires_grad and each.numel()}
    named = dict(sorted(named.items(), key=lambda entry: entry[0]))
    weights, sketcher = list(named.values()), Sketcher(named, trainer.device)

    def sketch(tensors: Sequence[Tensor | None]) -> NDArray[Any]:
        return sketcher(tensors).numpy()

    anchors = Anchors(named, trainer.device, jitters=is_twin)
    anchors.jitter()
    trainer.batches = feed = Feed(trainer, widens=is_twin)
    # A warm-up's first rates would be lost in the rounding of the weights.
    trainer.schedule = Schedule(
        settings.model_copy(update={"lr_schedule": "none"}), trainer.optimizer, trainer.device
    )
    losses, rows, gradients, updates = [], [], [], []
    before, widened = sketch(weights), Widened()
    types = widened if is_twin else nullcontext()
    if settings.compile:
        stand_ins.draw_as_eager_code_does()
    with (
        stand_ins.fixed_dropout({id(module): name for name, module in model.named_modules()}) as rates,
        patch.object(Dropout, "forward", nn.Dropout.forward),
        patch.object(packed_attention, "attend", _with_fixed_dropout(packed_attention.attend)),
        switches.refusals_as_unsupported(settings),
    ):
        for number in range(1, steps + 1):
            with types:
                step = _without_overflow(trainer, feed, number)
            assert step.loss is not None
            losses.append(step.loss.item())
            rows.append(feed.end_step())
            scaled = sketch([each.grad for each in weights])
            gradients.append((scaled / trainer.loss_scale.scaler.get_scale()).astype(np.float32))
            with types:
                trainer.optimise(step)
            update = sketch(weights) - before
            # Before `after_step`, which may refresh what the workload has derived from the weights.
            anchors.restore(number, trainer.optimizer)
            anchored = sketch(weights)
            with types:
                trainer.workload.after_step(model)
            before = sketch(weights)
            updates.append((update + before - anchored).astype(np.float32))
    return Probe(
        losses=_over_ranks(trainer, losses) / trainer.accelerator.num_processes,
        names=np.array(sketcher.names),
        gradients=np.stack(gradients),
        updates=np.stack(updates),
        weights=np.linalg.norm(anchored, axis=1),
        dropout=np.array(sorted(rates)),
        rows=_over_ranks(trainer, rows),
        loss_draws=np.array(feed.loss_draws),
        batch_norm=np.array(stand_ins.batch_norm(model.named_modules(), settings.accumulation > 1)),
        has_kinks=np.array(widened.saw_kink or any(isinstance(each, KINKED) for each in model.modules())),
    )


def _with_fixed_dropout(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: nn.functional.dropout(attend(*inputs[:-1], 0.0), inputs[-1])


def _without_overflow(trainer: Trainer, feed: Feed, number: int) -> Step:
    """Where fp16 would skip an update, the step is taken again at a lower scale, to stay in line."""
    scaler, workload = trainer.loss_scale.scaler, trainer.workload
    counters = {name: value for name, value in vars(workload).items() if isinstance(value, int | float)}
    for tries_left in reversed(range(TRIES)):
        seed_all(trainer.settings.seed + number, trainer.accelerator.process_index + 1)
        step = trainer.accumulate(trainer.settings.accumulation)
        if not scaler.is_enabled() or trainer.loss_scale.static or scaler.get_scale() <= 1 or not tries_left:
            break
        sums = [local(each.grad).sum() for each in trainer.parameters if each.grad is not None]
        if not _over_ranks(trainer, [not torch.stack(sums).isfinite().all()]).any():
            break
        scaler.update(new_scale=scaler.get_scale() / 2)
        trainer.model.zero_grad()
        vars(workload).update(counters)
        feed.rewind()
    return step


def _over_ranks(trainer: Trainer, values: list[Any]) -> NDArray[Any]:
    mine = torch.from_numpy(np.array(values, float)).to(trainer.device)
    return trainer.accelerator.reduce(mine, "sum").cpu().numpy()
