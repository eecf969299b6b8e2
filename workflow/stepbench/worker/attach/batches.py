"""Finds the batch among what a model is called with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from torch import Tensor, nn

from stepbench.switches.layers import unwrapped

_DEEPEST = 4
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
