"""Finds the copies that a program keeps of its weights, and tells moving averages from still ones.

A copy may lie in another model, a dict or a list, so every tensor that is alive is looked at.
"""

from __future__ import annotations

import gc
import statistics
from collections import defaultdict

import torch
from torch import Tensor

from stepbench.worker.protocol import Copies
from stepbench.worker.shards import local

_VALUES = 256
"""So many values stand for a matrix."""
_LAGS = 0.95
"""An average has gone less than this share of the weights' way."""


class CopyWatch:
    def __init__(self, weights: list[Tensor]) -> None:
        self._weights = [
            each for each in weights if each.ndim > 1 and each.is_floating_point() and local(each).numel()
        ]
        self._history: list[list[Tensor]] = [[] for _ in self._weights]
        self.note()

    def note(self) -> None:
        """Notes the weights as they are now."""
        for weight, history in zip(self._weights, self._history):
            history.append(_sample(weight))

    def find(self) -> Copies:
        by_shape, shares, unmoved = _others_by_shape(self._weights), [], 0
        for weight, history in zip(self._weights, self._history):
            past = torch.stack(history)
            start, way = past[0].double(), past[-1].double() - past[0]
            if not way.any():
                continue
            for other in by_shape[local(weight).shape]:
                if not _is_near(other.double(), start, way):
                    continue
                # A snapshot or a master copy equals the weights of some step, in the coarser of their types.
                kind = min(other.dtype, past.dtype, key=lambda each: each.itemsize)
                is_equal = (past.to(kind) == other.to(kind)).all(1)
                if not is_equal.any() and (share := float((other - start) @ way / (way @ way))) < _LAGS:
                    shares.append(share)
                elif is_equal[0] and not is_equal[-1]:
                    unmoved += 1
        return Copies(len(self._weights), len(shares), statistics.median(shares or [0]), unmoved)


def _is_near(other: Tensor, start: Tensor, way: Tensor) -> bool:
    """Says whether it lies about the weights' path. A gradient or a moment has no share of their start."""
    reach = 1.2 * way.norm() + 2**-7 * start.norm()
    is_on_the_path = max((other - start).norm(), (other - start - way).norm()) <= reach
    return bool(
        is_on_the_path and (other - start).norm() < start.norm() and other @ start > start @ start / 2
    )


def _others_by_shape(weights: list[Tensor]) -> dict[torch.Size, list[Tensor]]:
    """Gives a sample of every other tensor that has the shape of a weight."""
    gc.unfreeze()  # The collector does not list what is frozen.
    gc.collect()
    shapes, found = {local(each).shape for each in weights}, defaultdict(list)
    places = {_place(each) for each in weights}
    for each in gc.get_objects():
        is_plain = type(each) in (Tensor, torch.nn.Parameter) and each.layout == torch.strided
        if not is_plain or each.is_nested or each.shape not in shapes or not each.is_floating_point():
            continue
        if (place := _place(each)) and place not in places:
            places.add(place)
            found[each.shape].append(_sample(each))
    return found


def _place(tensor: Tensor) -> int:
    """Gives the address of its values, or 0 where it has none, as after FSDP has freed them."""
    tensor = local(tensor)
    if not torch._C._has_storage(tensor) or torch._is_functional_tensor(tensor) or tensor.is_meta:
        return 0
    try:
        return tensor.data_ptr() if tensor.untyped_storage().nbytes() else 0
    except RuntimeError:  # It is the output of a CUDA graph, which a later replay has overwritten.
        return 0


def _sample(tensor: Tensor) -> Tensor:
    values = local(tensor.detach()).flatten()
    return values[:: -(-len(values) // _VALUES) | 1].to("cpu", copy=True)
