"""Sketches what each layer gives out in the first forward pass, which shows where two models part."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from stepbench.worker.parity.sketch import signs
from stepbench.worker.parity.stand_ins import users_line
from stepbench.worker.protocol import LayerOutput

_BUCKETS, _MOST_VALUES = 32, 2**16


class OutputWatch:
    def __init__(self, layers: Iterable[tuple[str, nn.Module]]) -> None:
        self._seen: dict[str, tuple[LayerOutput, Tensor]] = {}
        self._hooks = [
            layer.register_forward_hook(functools.partial(self._note, name))
            for name, layer in layers
            if not isinstance(layer, torch.jit.ScriptModule)
        ]

    def close(self) -> list[LayerOutput]:
        """Gives the outputs in the order in which they were made."""
        for hook in self._hooks:
            hook.remove()
        for output, sums in self._seen.values():
            output.sums = as_json(sums)
        return [output for output, _ in self._seen.values()]

    def _note(self, name: str, layer: nn.Module, _: Any, output: Any) -> None:
        if torch.compiler.is_compiling() or name in self._seen:
            return
        if (tensor := first_tensor(output)) is not None:
            found = LayerOutput(name, type(layer).__name__, list(tensor.shape), users_line())
            self._seen[name] = found, sketched(tensor)


def first_tensor(output: object) -> Tensor | None:
    return next(filter(_can_be_read, tree_leaves(output)), None)


def as_json(sums: Tensor) -> list[float | None]:
    return [value if math.isfinite(value) else None for value in sums.tolist()]


def _can_be_read(value: object) -> bool:
    if type(value) is not Tensor or value.layout != torch.strided or value.is_nested:
        return False
    is_inside_a_transform = torch._C._functorch.is_functorch_wrapped_tensor(value)
    return value.is_floating_point() and value.numel() > 0 and not is_inside_a_transform


def sketched(tensor: Tensor) -> Tensor:
    # An odd stride meets every column.
    values = tensor.detach().flatten()[:: -(-tensor.numel() // _MOST_VALUES) | 1].float()
    key = torch.zeros(1, dtype=torch.long, device="cpu")
    signed = values * signs(key, len(values), values.device)[0]
    return F.pad(signed, (0, -len(signed) % _BUCKETS)).view(-1, _BUCKETS).sum(0, dtype=torch.float64)
