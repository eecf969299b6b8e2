"""Takes our trainer's steps just as a timed run does, and hands what they do to the parity recorder."""

from collections.abc import Generator, Iterator

import numpy as np

from stepbench import switches
from stepbench.training.engine import Engine, StepOutput
from stepbench.training.probe.feed import histograms
from stepbench.training.trainer import Trainer
from stepbench.training.workload import Batch
from stepbench.worker.parity.recorder import ParityRecorder
from stepbench.worker.parity.stand_ins import generator_states


class TrailedTrainer(Engine):
    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self.setup = trainer, trainer.setup
        self._histograms: list[np.typing.NDArray[np.int64]] = []

    def start_parity(self, parity: ParityRecorder) -> None:
        self._parity = parity
        follow_the_model(self._trainer, parity)
        self._trainer.batches = self._counted(self._trainer.batches)

    def parity_step(self, number: int) -> Generator[None, None, bool]:
        yield
        return True

    def step(self) -> StepOutput:
        trainer, parity = self._trainer, self._parity
        sums, every = parity.this_step, range(len(parity.weights))
        parity.add_weights(sums.before, every)
        with switches.refusals_as_unsupported(self.setup):
            states = generator_states()
            step = trainer.accumulate(trainer.settings.accumulation)
            parity.found.loss_draws |= states != generator_states()
            parity.add_gradients(sums, every, trainer.loss_scale.scaler.get_scale())
            step = trainer.update(step)
        parity.add_weights(sums.after, every)
        parity.end_step(np.sum(self._histograms, 0).tolist(), accumulates=trainer.settings.accumulation > 1)
        parity.note_rates([trainer.optimizer])
        self._histograms.clear()
        parity.count_step(was_skipped=bool(step.skipped))
        return step

    def _counted(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._histograms.append(histograms(self._trainer.workload, batch))
            yield batch


def follow_the_model(trainer: Trainer, parity: ParityRecorder) -> None:
    parity.name_layers(trainer.model.named_modules())
    parity.watch_outputs()
    weights = trainer.model.named_parameters()
    parity.follow(
        {name: each for name, each in weights if each.requires_grad and each.numel()}, trainer.device
    )
