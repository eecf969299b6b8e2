"""Follows the tensors of one step, to say what its peak of memory is made of."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stepbench.worker.diagnosis.protocol import Held, Line, Peak, Phase, TensorKind
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.shards import local

_GROWTH = 1.03


@dataclass(eq=False)
class _Block:
    """Stands for one storage, which several tensors may view."""

    size: int
    kind: TensorKind
    phase: Phase = "python"
    line: Line | None = None
    shape: tuple[int, ...] = ()
    """Has the sorted sizes of the tensor that it was made for."""


class TensorWatch(TorchDispatchMode):
    def __init__(self, device: torch.device, on_growth: Callable[[TensorWatch], None] | None = None) -> None:
        """`on_growth` is called whenever the peak has risen by a few percent."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._on_growth = device, on_growth
        self._bytes = self._told_bytes = 0
        self._shapes_of_weights: set[tuple[int, ...]] = set()
        self._alive: dict[int, _Block] = {}
        self._storages_by_id = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
        self._earlier: list[_Block] = []
        """Lists the blocks that the step has used and not made."""
        self._changes: list[_Block] = []
        """Has a block once where it is made, and once more where it is freed."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.label(tree_leaves((args, kwargs)), None)
        output = func(*args, **kwargs or {})
        for tensor in self._on_the_device(tree_leaves(output)):
            if id(storage := tensor.untyped_storage()) not in self._alive:
                stack = Stack(sys._getframe(1))  # With this frame, a cycle would keep its tensors alive.
                # On a GPU the backward pass runs in a thread of torch's, whose stack does not show it.
                phase = "backward" if torch._C._current_graph_task_id() != -1 else stack.phase()
                kind: TensorKind = "activations" if phase == "forward" else "other"
                block = _Block(storage.nbytes(), kind, phase, stack.innermost_line(), _sorted_shape(tensor))
                self._follow(storage, block, self._changes)
        if self._on_growth and self._bytes > _GROWTH * self._told_bytes:
            self._told_bytes = self._bytes
            self._on_growth(self)
        return output

    def label(self, tensors: Iterable[object], kind: TensorKind | None) -> None:
        """Says what these tensors are. Any that are new to it are taken to be from before the step."""
        for tensor in self._on_the_device(tensors):
            if kind == "weights":
                self._shapes_of_weights.add(_sorted_shape(tensor))
            if id(storage := tensor.untyped_storage()) not in self._alive:
                self._follow(storage, _Block(storage.nbytes(), "other"), self._earlier)
            block = self._alive[id(storage)]
            block.kind = kind or block.kind

    @property
    def has_resized_storages(self) -> bool:
        """No operator shows that, so the peak would be wrong."""
        return any(each.nbytes() < self._alive[key].size for key, each in self._storages_by_id.items())

    def peak(self) -> Peak:
        alive, size, most, most_changes = set(self._earlier), 0, 0, 0
        for count, block in enumerate(self._changes, 1):
            size += -block.size if block in alive else block.size
            alive ^= {block}
            if size > most:
                most, most_changes = size, count
        alive = set(self._earlier)
        for block in self._changes[:most_changes]:
            alive ^= {block}
        sizes = collections.Counter[tuple[TensorKind, Any]]()
        for block in alive:
            sizes[block.kind, block.line] += block.size
        held = [Held(kind, line, size / 2**20) for (kind, line), size in sizes.most_common()]
        return Peak(self._changes[most_changes - 1].phase if most_changes else "python", held)

    def growth_within(self, room_mb: float) -> float | None:
        """Estimates by what factor the batch may grow until some moment of the step fills the room."""
        alive, fixed, growing = set(self._earlier), sum(each.size for each in self._earlier), 0
        factors = []
        for block in self._changes:
            change = -block.size if block in alive else block.size
            alive ^= {block}
            if self._grows_with_the_batch(block):
                growing += change
            else:
                fixed += change
            if growing:
                factors.append((room_mb * 2**20 - fixed) / growing)
        return max(0, min(factors)) if factors else None

    def _grows_with_the_batch(self, block: _Block) -> bool:
        """A tensor of a weight's shape is taken for its gradient, or for its copy under autocast."""
        is_of_the_step = bool(block.shape) and block.phase != "optimiser"
        return is_of_the_step and block.kind != "gradients" and block.shape not in self._shapes_of_weights

    def _follow(self, storage: torch.UntypedStorage, block: _Block, among: list[_Block]) -> None:
        self._alive[id(storage)], self._storages_by_id[id(storage)] = block, storage
        among.append(block)
        self._bytes += block.size
        weakref.finalize(storage, self._freed, id(storage))

    def _freed(self, key: int) -> None:
        self._changes.append(block := self._alive.pop(key))
        self._bytes -= block.size

    def _on_the_device(self, values: Iterable[object]) -> Iterator[Tensor]:
        for tensor in (local(each) for each in values if isinstance(each, Tensor)):
            if tensor.device == self._device and tensor.layout == torch.strided:
                yield tensor


def _sorted_shape(tensor: Tensor) -> tuple[int, ...]:
    return () if tensor.is_nested else tuple(sorted(tensor.shape))
