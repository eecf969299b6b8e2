"""An engine takes a workload's steps in one of our own ranks, where it drives the worker's task."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from stepbench.records import Steps as StoredSteps
from stepbench.worker.loop import TrainingLoop
from stepbench.worker.protocol import Step, WorkerReport
from stepbench.worker.recorder import StepRecorder, Steps, read_update


class StepOutput(NamedTuple):
    """Holds what one step did. Its tensors stay on the device until the window has closed."""

    work: dict[str, float]
    loss: Tensor | None = None
    lr: Tensor | float | None = None
    skipped: Tensor | None = None
    data_wait_s: float = 0

    def read(self) -> Step:
        counts = dict(self.work)
        step = Step(samples=counts.pop("samples"), counts=counts, data_wait_s=self.data_wait_s)
        return read_update(step, [self.loss], self.lr, self.skipped)


class Engine(TrainingLoop, ABC):
    final_checkpoint: Path | None = None
    """The state after the timed steps is saved there, for the next phase."""

    @abstractmethod
    def step(self) -> StepOutput: ...

    def save(self, path: Path) -> None:
        raise NotImplementedError

    def load(self, path: Path) -> None:
        raise NotImplementedError

    def drive(
        self, task: Steps, recorder: StepRecorder, after_step: Callable[[], None] | None = None
    ) -> None:
        """Takes a step whenever the task asks for one."""
        recorder.restart()
        for _ in task:
            recorder.end_step(self.step())
            if after_step:
                after_step()

    def open_window(self) -> None:
        # A full collection over torch's own objects takes a tenth of a second, and would land in some step.
        gc.freeze()

    def close_window(self, report: WorkerReport) -> None:
        losses = [step.loss for step in report.steps if step.has_loss]
        skipped = [step.skipped for step in report.steps if step.skipped is not None]
        if (
            self.final_checkpoint
            and not StoredSteps(report.warmup, loss=losses, skipped=skipped).divergence()
        ):
            self.save(self.final_checkpoint)
