"""The loss scale of fp16 training."""

import torch
from torch import Tensor

from stepbench.switches.base import StepOptions

LARGEST = 2.0**24


class LossScale:
    """Scales an fp16 loss. Unless static, it halves on overflow and doubles after 2,000 good updates."""

    def __init__(self, options: StepOptions, device: torch.device) -> None:
        self.static = options.static_loss_scale
        self.scaler = torch.amp.GradScaler(
            device.type, self.static or options.initial_loss_scale, enabled=options.scales_loss
        )
        self._one = torch.ones((), device=device)

    def update(self, optimizer: torch.optim.Optimizer) -> Tensor | None:
        """Steps the optimiser unless a gradient overflowed. Gives whether it was skipped, on the device."""
        self.scaler.step(optimizer)
        if not self.scaler.is_enabled():
            return None
        before = self.scaler.scale(self._one)
        self.scaler.update()
        after = self.scaler.scale(self._one)
        self.scaler.update(new_scale=self.static or after.clamp(1, LARGEST))
        return after < before
