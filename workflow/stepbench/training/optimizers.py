"""Builds the optimiser that the settings name."""

import torch
from torch import nn

from stepbench.settings.training import TrainingSettings
from stepbench.switches.base import StepOptions
from stepbench.training.lamb import Lamb, initial_state
from stepbench.training.workload import Workload


def build_optimizer(
    workload: Workload, settings: TrainingSettings, model: nn.Module, options: StepOptions
) -> torch.optim.Optimizer:
    by_decay: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            decay = settings.weight_decay if workload.decays(name, parameter) else 0.0
            by_decay.setdefault(decay, []).append(parameter)
    groups = [{"params": parameters, "weight_decay": decay} for decay, parameters in by_decay.items()]
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.lr, **options.optimizer)
    if settings.optimizer == "lamb":
        return Lamb(
            groups,
            settings.lr,
            settings.betas,
            settings.eps,
            clip_norm=settings.clip_norm,
            bias_correction=settings.bias_correction,
            trust_without_decay=settings.trust_without_decay,
            trust_bounds=settings.trust_bounds,
        )
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    optimizer = adam(groups, settings.lr, settings.betas, settings.eps, **options.optimizer)
    if not settings.bias_correction:
        start_moments(optimizer, settings)
    return optimizer


def start_moments(optimizer: torch.optim.Optimizer, settings: TrainingSettings) -> None:
    """Makes the state that the first step would, with the step count that `bias_correction` asks for."""
    step_on_device = optimizer.defaults.get("fused") or settings.optimizer == "lamb"
    for group in optimizer.param_groups if settings.optimizer != "sgd" else []:
        for parameter in group["params"]:
            optimizer.state[parameter] = initial_state(parameter, settings.bias_correction, step_on_device)
