"""Finds the batch among what a model is called with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from stepbench.switches.layers import unwrapped

_DEEPEST = 4
_INDEX_TYPES = (torch.int64, torch.int32)
_PADDED_SHARE = 0.2
_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention, nn.Transformer)


def tensors(value: object, depth: int = 0) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth < _DEEPEST and not callable(value):
        if isinstance(value, Mapping):
            members: object = value.values()
        else:
            members = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", {}).values()
        for member in members:  # type: ignore[attr-defined]
            yield from tensors(member, depth + 1)


def first_batch(args: tuple[object, ...], kwargs: object) -> Tensor | None:
    if args and isinstance(args[0], Tensor) and args[0].ndim:
        return args[0]
    return next((each for each in tensors((args, kwargs)) if each.ndim), None)


def token_ids(batch: Tensor | None, args: tuple[object, ...], kwargs: Any) -> tuple[Any, Any]:
    """Gives what may be a batch's token ids, and their mask. Either may be None."""
    named = args[0] if args and isinstance(args[0], Mapping) else kwargs
    ids, mask = named.get("input_ids", batch), named.get("attention_mask")
    if not (isinstance(ids, Tensor) and ids.dtype in _INDEX_TYPES and is_plain(ids) and ids.ndim == 2):
        return None, None
    return ids, mask if isinstance(mask, Tensor) and mask.shape == ids.shape else None


def embeds(callee: object) -> bool:
    """Says whether it looks its input up in a table. What a compiled function hides is taken to."""
    if not isinstance(callee, nn.Module):
        return True
    return any("Embedding" in kind.__name__ for each in callee.modules() for kind in type(each).__mro__)


def looks_padded(ids: Tensor) -> bool:
    """Says whether many sequences begin or end with one id repeated, along either axis."""
    edges = (edge for rows in (ids, ids.T) if rows.shape[1] > 3 for edge in (rows[:, :3], rows[:, -3:]))
    return any(float((edge == edge[:, :1]).all(1).float().mean()) > _PADDED_SHARE for edge in edges)


def is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_nested


def name_of(callee: object) -> str:
    if isinstance(callee, nn.Module):
        return type(unwrapped(callee)).__name__
    return f"{getattr(callee, '__name__', 'a function')}()"


def may_be_sequence_first(callee: object) -> bool:
    layers = callee.modules() if isinstance(callee, nn.Module) else ()
    return any(isinstance(each, _SEQUENCE_LAYERS) and not each.batch_first for each in layers)


def batch_axis(callee: object, shape: list[int], loader_batch: int | None) -> int:
    """Gives the batch's axis: 1 only where torch's layers put the sequence first, and more bears that out."""
    if len(shape) < 2 or not may_be_sequence_first(callee):
        return 0
    is_such_a_layer = isinstance(callee, _SEQUENCE_LAYERS) and len(shape) == 3
    return int(is_such_a_layer or shape[0] != loader_batch == shape[1])
