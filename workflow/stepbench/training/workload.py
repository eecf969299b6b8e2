"""The base class of training workloads, built in or a user's own."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from stepbench.settings.training import TrainingSettings
from stepbench.worker.context import Context

if TYPE_CHECKING:
    import torch

Batch: TypeAlias = Mapping[str, Any]
"""Its tensors are moved to the device; other values stay as they are."""


class Workload(ABC):
    """A model, its batches and its loss. The harness applies precision, compilation and data parallelism."""

    class Settings(TrainingSettings):
        pass

    def __init__(self, settings: Any, context: Context) -> None:
        self.settings = settings
        self.context = context

    @abstractmethod
    def model(self) -> torch.nn.Module:
        """Builds a plain single-device model."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """Yields this rank's micro-batches, without end."""

    @abstractmethod
    def loss(self, model: torch.nn.Module, batch: Batch) -> torch.Tensor:
        """Gives the micro-batch's mean loss."""

    def work(self, batch: Batch) -> dict[str, float]:
        """Counts a micro-batch's `samples`, `flops` (forward and backward), and units such as `tokens`.

        It is called inside the timed window, before the batch moves to the device. `samples` defaults to
        `settings.batch`. Without `flops`, the harness counts them after the window.
        """
        return {}

    def largest_batches(self) -> Iterator[Batch]:
        """Yields what `batch: max` must fit. Override it where some batches need more memory than others."""
        return self.batches()

    def optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer | None:
        """May give an optimiser in place of the one in the settings. `lr_schedule` scales its rates."""
        return None

    def decays(self, name: str, parameter: torch.Tensor) -> bool:
        """Says whether weight decay applies to a parameter."""
        return True

    def before_training(self, model: torch.nn.Module) -> None:  # noqa: B027 (optional)
        """Runs once the model is on its device. Take its parameters here: `sharding` replaces them."""

    def after_step(self, model: torch.nn.Module) -> None:  # noqa: B027 (optional)
        """Runs after every update, inside the timed step."""

    def evidence(self, model: torch.nn.Module, batch: Batch) -> dict[str, tuple[bool | None, str]]:
        """Says, for each of the workload's own switches that is on, whether it acted, and what was seen.

        None means that it had nothing to act on. It is called once, after the timed window.
        """
        return {}
