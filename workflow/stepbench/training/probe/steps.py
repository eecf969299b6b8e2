"""Takes our trainer's steps in an anchored parity pass, and hands what they do to the recorder."""

from collections.abc import Callable, Generator
from contextlib import nullcontext
from unittest.mock import patch

import torch
from torch import Tensor, nn

from stepbench import switches
from stepbench.training import packed_attention
from stepbench.training.dropout import Dropout
from stepbench.training.engine import Engine, StepOutput
from stepbench.training.probe.feed import Feed
from stepbench.training.probe.trail import follow_the_model
from stepbench.training.schedules import Schedule
from stepbench.training.trainer import Trainer, seed_all
from stepbench.worker import ranks
from stepbench.worker.parity import stand_ins
from stepbench.worker.parity.recorder import AnchoredRecorder, ParityRecorder
from stepbench.worker.shards import local

TRIES = 40
"""The most attempts at one step, while the loss scale falls far enough."""


class ProbedTrainer(Engine):
    def __init__(self, build: Callable[..., Trainer], is_twin: bool) -> None:
        """Builds the trainer. A twin's workload keeps its settings, so it shares a fault that one causes."""
        if is_twin:
            exact = {switch.name: switch.default for switch in switches.every() if switch.coarsens_rounding}
            with (
                torch.compiler.set_stance("force_eager"),
                stand_ins.Widened(),
                stand_ins.widen_the_default_type(),
            ):
                self._trainer = build(**exact)
            stand_ins.widen_layers(self._trainer.model.named_modules())
        else:
            self._trainer = build()
        self.setup, self._number = self._trainer.setup, 0

    def start_parity(self, parity: ParityRecorder) -> None:
        assert isinstance(parity, AnchoredRecorder)
        trainer, self._parity = self._trainer, parity
        follow_the_model(trainer, parity)
        parity.anchors.jitter()
        trainer.batches = self._feed = Feed(trainer, widens=parity.is_twin)
        # A warm-up's first rates would be lost in the rounding of the weights.
        at_peak_rate = trainer.settings.model_copy(update={"lr_schedule": "none"})
        trainer.schedule = Schedule(at_peak_rate, trainer.optimizer, trainer.device)
        if trainer.settings.compile:
            stand_ins.draw_as_eager_code_does()
        if parity.is_twin:
            parity.enter_context(torch.compiler.set_stance("force_eager"))
        parity.enter_context(patch.object(Dropout, "forward", nn.Dropout.forward))
        parity.enter_context(
            patch.object(packed_attention, "attend", _with_fixed_dropout(packed_attention.attend))
        )

    def parity_step(self, number: int) -> Generator[None, None, bool]:
        self._number = number
        yield
        return True

    def step(self) -> StepOutput:
        trainer, parity = self._trainer, self._parity
        types = parity.widened if parity.is_twin else nullcontext()
        sums, every = parity.this_step, range(len(parity.weights))
        parity.add_weights(sums.before, every)
        with types, switches.refusals_as_unsupported(self.setup):
            step = _without_overflow(trainer, self._feed, self._number)
        batch_histograms = self._feed.end_step().astype(int).tolist()
        parity.add_gradients(sums, every, trainer.loss_scale.scaler.get_scale())
        with types:
            trainer.optimise(step)
        parity.add_weights(sums.after, every)
        # This comes before `after_step`, which may refresh what the workload has derived from the weights.
        parity.after_update(self._number, trainer.optimizer, every)
        parity.add_weights(sums.before, every)
        with types:
            trainer.workload.after_step(trainer.model)
        parity.add_weights(sums.after, every)
        parity.found.loss_draws = self._feed.loss_draws
        parity.end_step(batch_histograms, accumulates=trainer.settings.accumulation > 1)
        return step


def _with_fixed_dropout(attend: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *inputs: nn.functional.dropout(attend(*inputs[:-1], 0.0), inputs[-1])


def _without_overflow(trainer: Trainer, feed: Feed, number: int) -> StepOutput:
    """Accumulates gradients. If fp16 would skip the update, it retries at a lower scale, to stay in line."""
    scaler, workload = trainer.loss_scale.scaler, trainer.workload
    counters = {name: value for name, value in vars(workload).items() if isinstance(value, int | float)}
    for tries_left in reversed(range(TRIES)):
        seed_all(trainer.settings.seed + number, trainer.accelerator.process_index + 1)
        step = trainer.accumulate(trainer.settings.accumulation)
        if not scaler.is_enabled() or trainer.loss_scale.static or scaler.get_scale() <= 1 or not tries_left:
            break
        sums = [local(each.grad).sum() for each in trainer.parameters if each.grad is not None]
        if not ranks.on_any_rank(not torch.stack(sums).isfinite().all(), trainer.device):
            break
        scaler.update(new_scale=scaler.get_scale() / 2)
        trainer.model.zero_grad()
        vars(workload).update(counters)
        feed.rewind()
    return step
