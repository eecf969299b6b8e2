"""Checkpoints: the weights and the optimiser's moments, as safetensors."""

import os
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn

from stepbench.errors import InputError
from stepbench.records import FORMAT_VERSION
from stepbench.worker.shards import put, whole

_MOMENTS = ("exp_avg", "exp_avg_sq")


def save(path: Path | None, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Saves a checkpoint. Every rank calls it, since sharded tensors are gathered. Only one has a `path`."""
    gathered = ((name, whole(tensor.detach())) for name, tensor in _tensors(model, optimizer).items())
    # Each is copied, since safetensors refuses tied weights.
    tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in gathered if path}
    if not path:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}")
    save_file(tensors, draft, metadata={"format_version": str(FORMAT_VERSION)})
    with draft.open("rb") as file:
        os.fsync(file.fileno())
    draft.replace(path)


@torch.no_grad()
def load(path: Path, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Loads a checkpoint in place. The optimiser's state must exist already, and keeps its step counts."""
    with safe_open(path, "pt") as file:
        stored = set(file.keys())
        for name, tensor in _tensors(model, optimizer).items():
            if name not in stored and not name.startswith("model/"):
                continue  # a parameter that never had a gradient
            if name not in stored or (value := file.get_tensor(name)).shape != tensor.shape:
                raise InputError(
                    f"the previous phase's checkpoint has no {name} of shape {list(tensor.shape)}; "
                    "all phases need the same model and vocabulary"
                )
            put(tensor, value)


def _tensors(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
    for name, parameter in model.named_parameters():
        state = optimizer.state.get(parameter, {})
        tensors |= {f"{moment}/{name}": state[moment] for moment in _MOMENTS if moment in state}
    return tensors
