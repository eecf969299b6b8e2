"""Learning-rate schedules. Steps count from 1."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from stepbench.settings.training import TrainingSettings, device_spec

# Each gives the rate's factor from the share x of the schedule that has passed, and the warm-up's share w.
_AFTER_WARM_UP: dict[str, Callable[[float, float], float]] = {
    "constant": lambda x, w: 1,
    "linear": lambda x, w: (1 - x) / (1 - w) if w < 1 else 0,
    "cosine": lambda x, w: (1 + math.cos(math.pi * x)) / 2,
    "poly": lambda x, w: math.sqrt(1 - x),
}
_SPARE_STEPS = 64
"""A run can take a few more steps than its settings say, while the loss scale settles."""


def learning_rate(settings: TrainingSettings, step: int) -> float:
    if settings.lr_schedule == "none":
        return settings.lr
    total = settings.schedule_steps or settings.warmup_steps + settings.steps
    warmup = settings.lr_warmup_steps or (settings.lr_warmup or 0) * total
    if step < warmup:
        return settings.lr * step / warmup
    if settings.lr_schedule == "inverse_sqrt":
        return settings.lr * math.sqrt(max(1, warmup) / step)
    return settings.lr * _AFTER_WARM_UP[settings.lr_schedule](min(1, step / total), warmup / total)


class Schedule:
    """Sets the optimiser's learning rate. An update that fp16 skips counts only if the recipe says so."""

    def __init__(
        self, settings: TrainingSettings, optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        # A workload's own optimiser may have a rate per group.
        rates = [float(group.setdefault("initial_lr", group["lr"])) for group in optimizer.param_groups]
        self._scales = [rate / max(rates) if rate != max(rates) else 1 for rate in rates]
        self._settings = settings = settings.model_copy(update={"lr": max(rates)})
        self._optimizer = optimizer
        self._updates = 0
        self._table: Tensor | None = None
        self._waits = (
            settings.precision == "fp16"
            and settings.lr_schedule != "none"
            and not settings.schedule_counts_skips
        )
        if self._waits and getattr(optimizer, "_step_supports_amp_scaling", False):
            # Only the device knows whether such an optimiser skipped, so the device looks the rate up.
            steps = (
                max(settings.warmup_steps + settings.steps, device_spec(settings).profiled_steps()[1])
                + _SPARE_STEPS
            )
            self._table = torch.tensor(
                [learning_rate(settings, n) for n in range(1, steps + 1)], device=device
            )
            self._index = torch.zeros((), dtype=torch.long, device=device)
        elif self._waits:
            optimizer.register_step_post_hook(lambda *_: self._count())

    def apply(self) -> Tensor | float:
        rate: Tensor | float
        if self._table is None:
            rate = learning_rate(self._settings, self._updates + 1)
        else:
            rate = self._table.take(self._index.clamp(max=len(self._table) - 1))
        for group, scale in zip(self._optimizer.param_groups, self._scales, strict=True):
            group["lr"] = rate if scale == 1 else rate * scale
        return rate

    def advance(self, skipped: Tensor | None) -> None:
        if self._table is not None and skipped is not None:
            self._index += ~skipped
        elif not self._waits:
            self._count()

    def _count(self) -> None:
        self._updates += 1
