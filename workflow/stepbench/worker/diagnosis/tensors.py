"""Follows the tensors of one step, to say what its peak of memory is made of."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stepbench.worker.diagnosis.protocol import Held, Line, Peak, Phase, TensorKind
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.shards import local

_GROWTH = 1.03
_COPIES = (torch.ops.aten._to_copy.default, torch.ops.aten.clone.default, torch.ops.aten.add_.Tensor)
"""A gradient may pass through these, as under autocast or accumulation."""


@dataclass(eq=False)
class _Block:
    """Stands for one storage, which several tensors may view."""

    size: int
    kind: TensorKind
    phase: Phase = "python"
    line: Line | None = None
    grows_with_the_batch: bool = False
    is_of_weights: bool = False
    """It holds weights, or was made from weights alone, as their copy under autocast is."""
    sources: list[_Block] = field(default_factory=list)
    """Lists the blocks that were copied or added into it."""

    def fix_its_size(self) -> None:
        self.grows_with_the_batch = False
        while self.sources:
            self.sources.pop().fix_its_size()


class TensorWatch(TorchDispatchMode):
    def __init__(self, device: torch.device, on_growth: Callable[[TensorWatch], None] | None = None) -> None:
        """`on_growth` is called whenever the peak has risen by a few percent, and when an operator fails."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._device, self._on_growth = device, on_growth
        self._bytes = self._told_bytes = 0
        self._failed_line: Line | None = None
        self._alive: dict[int, _Block] = {}
        self._storages_by_id = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
        self._earlier: list[_Block] = []
        """Lists the blocks that the step has used and not made."""
        self._changes: list[_Block] = []
        """Has a block once where it is made, and once more where it is freed."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.label(inputs := list(self._on_the_device(tree_leaves((args, kwargs)))), None)
        blocks = [self._alive[id(each.untyped_storage())] for each in inputs]
        is_of_weights = bool(blocks) and all(each.is_of_weights for each in blocks)
        try:
            output = func(*args, **kwargs or {})
        except RuntimeError:
            self._failed_line = Stack(sys._getframe(1)).innermost_line()
            self._tell()
            raise
        for tensor in self._on_the_device(tree_leaves(output)):
            if id(storage := tensor.untyped_storage()) not in self._alive:
                stack = Stack(sys._getframe(1))  # With this frame, a cycle would keep its tensors alive.
                # On a GPU the backward pass runs in a thread of torch's, whose stack does not show it.
                phase = "backward" if torch._C._current_graph_task_id() != -1 else stack.phase()
                kind: TensorKind = "activations" if phase == "forward" else "other"
                is_fixed = is_of_weights or phase == "optimiser" or not tensor.dim()
                block = _Block(
                    storage.nbytes(), kind, phase, stack.innermost_line(), not is_fixed, is_of_weights
                )
                self._follow(storage, block, self._changes)
            if func in _COPIES:
                self._alive[id(storage)].sources += blocks
        if self._bytes > _GROWTH * self._told_bytes:
            self._tell()
        return output

    def label(self, tensors: Iterable[object], kind: TensorKind | None) -> None:
        """Says what these tensors are. Any that are new to it are taken to be from before the step."""
        for tensor in self._on_the_device(tensors):
            if id(storage := tensor.untyped_storage()) not in self._alive:
                self._follow(storage, _Block(storage.nbytes(), "other"), self._earlier)
            block = self._alive[id(storage)]
            block.kind = kind or block.kind
            block.is_of_weights |= kind == "weights"
            if kind == "gradients":
                block.fix_its_size()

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
        phase = self._changes[most_changes - 1].phase if most_changes else "python"
        return Peak(phase, held, self._device.type != "cpu", self._failed_line)

    def growth_within(self, room_mb: float) -> float | None:
        """Estimates by what factor the batch may grow until some moment of the step fills the room."""
        alive, fixed, growing = set(self._earlier), sum(each.size for each in self._earlier), 0
        factors = []
        for block in self._changes:
            change = -block.size if block in alive else block.size
            alive ^= {block}
            if block.grows_with_the_batch:
                growing += change
            else:
                fixed += change
            if growing:
                factors.append((room_mb * 2**20 - fixed) / growing)
        return max(0, min(factors)) if factors else None

    def _tell(self) -> None:
        self._told_bytes = self._bytes
        if self._on_growth:
            self._on_growth(self)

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
