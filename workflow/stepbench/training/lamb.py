"""LAMB (You et al., 2020), with the semantics of apex's FusedLAMB. A step never waits for the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from stepbench.worker.shards import local

UNCORRECTED_STEP = 1e9
"""At this step count Adam's bias correction, 1 - beta^t, is 1."""


class Lamb(torch.optim.Optimizer):
    # GradScaler then sets `grad_scale` and `found_inf` on the optimiser, and leaves the skipping to it.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        params: Any,
        lr: float,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-6,
        weight_decay: float = 0.01,
        *,
        clip_norm: float | None = 1.0,
        bias_correction: bool = True,
        trust_without_decay: bool = False,
        trust_bounds: tuple[float, float] | None = None,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        self.clip_norm = clip_norm
        self.bias_correction = bias_correction
        self.trust_without_decay = trust_without_decay
        self.trust_bounds = trust_bounds

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> None:  # type: ignore[override]
        assert closure is None
        groups = [(group, [p for p in group["params"] if p.grad is not None]) for group in self.param_groups]
        if not (gradients := [p.grad for _, params in groups for p in params]):
            return
        divisor = getattr(self, "grad_scale", None)
        if self.clip_norm:
            norm = torch.linalg.vector_norm(_norms(list(map(local, gradients)), gradients[0]))
            divisor = (norm / self.clip_norm).clamp(min=1 if divisor is None else divisor)
        for group, params in groups:
            if params:
                self._update(group, params, divisor, getattr(self, "found_inf", None))

    def _update(
        self, group: dict[str, Any], params: list[Any], divisor: Tensor | None, overflow: Tensor | None
    ) -> None:
        states = [self.state[param] for param in params]
        for param, state in zip(params, states, strict=True):
            if not state:
                state.update(initial_state(param, self.bias_correction, step_on_device=True))
        steps, first = [state["step"] for state in states], params[0]
        gradients, params = [local(param.grad) for param in params], list(map(local, params))
        torch._foreach_add_(steps, 1)

        # One pass of Adam's fused kernel, at a learning rate of 1 on -decay x p, scales the gradients,
        # updates both moments and leaves -(m / (sqrt(v) + eps) + decay x p): the direction in which to move.
        moves = torch._foreach_mul(params, -group["weight_decay"])
        torch._fused_adam_(
            moves,
            gradients,
            [local(state["exp_avg"]) for state in states],
            [local(state["exp_avg_sq"]) for state in states],
            [],
            steps,
            lr=1.0,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
            grad_scale=divisor,
            found_inf=overflow,
        )

        trust = params[0].new_ones(len(params))
        if group["weight_decay"] or self.trust_without_decay:
            weight_norms, move_norms = _norms(params, first), _norms(moves, first)
            ratios = weight_norms / move_norms
            ratios = ratios.clamp(*self.trust_bounds) if self.trust_bounds else ratios
            trust = torch.where((weight_norms > 0) & (move_norms > 0), ratios, trust)
        if overflow is not None:
            trust = trust * (1 - overflow)
            torch._foreach_sub_(steps, [overflow] * len(steps))
        torch._foreach_addcmul_(params, moves, (trust * group["lr"]).unbind())


def initial_state(param: Tensor, bias_correction: bool, step_on_device: bool) -> dict[str, Tensor]:
    """Gives a parameter's first optimiser state, as torch's Adam lays it out."""
    first_step = 0.0 if bias_correction else UNCORRECTED_STEP
    return {
        "step": torch.full((), first_step, device=param.device if step_on_device else "cpu"),
        "exp_avg": torch.zeros_like(param),
        "exp_avg_sq": torch.zeros_like(param),
    }


def _norms(parts: Any, like: Any) -> Tensor:
    """Gives the norms of whole tensors from this rank's `parts`, which are sharded as `like` is."""
    if parts[0].is_cpu:
        # A CPU's norm kernel uses one thread and adds up in sequence; BLAS is faster and loses fewer digits.
        norms = torch.stack([torch.dot(flat := part.reshape(-1), flat) for part in parts]).sqrt()
    else:
        norms = torch.stack(torch._foreach_norm(parts))
    if hasattr(like, "device_mesh"):
        torch.distributed.all_reduce(
            norms.square_(), group=like.device_mesh.get_group(like.device_mesh.ndim - 1)
        )
        norms.sqrt_()
    return norms
