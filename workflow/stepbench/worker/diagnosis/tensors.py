"""Follows the tensors of one step, to say what its peak of memory is made of."""

from __future__ import annotations

import collections
import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stepbench.worker.diagnosis.protocol import Held, Line, Peak, Phase, TensorKind
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.shards import local


@dataclass(eq=False)
class _Block:
    """Stands for one storage, which several tensors may view."""

    size: int
    kind: TensorKind
    phase: Phase = "python"
    line: Line | None = None


class TensorWatch(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        self._alive: dict[int, _Block] = {}
        self._storages_by_id = weakref.WeakValueDictionary[int, torch.UntypedStorage]()
        self._earlier: list[_Block] = []
        """Lists the blocks that the step has used and not made."""
        self._changes: list[_Block] = []
        """Has a block once where it is made, and once more where it is freed."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.label(tree_leaves((args, kwargs)), None)
        output = func(*args, **kwargs or {})
        for storage in self._storages(tree_leaves(output)):
            if id(storage) not in self._alive:
                stack = Stack(sys._getframe(1))  # With this frame, a cycle would keep its tensors alive.
                # On a GPU the backward pass runs in a thread of torch's, whose stack does not show it.
                phase = "backward" if torch._C._current_graph_task_id() != -1 else stack.phase()
                kind: TensorKind = "activations" if phase == "forward" else "other"
                block = _Block(storage.nbytes(), kind, phase, stack.innermost_line())
                self._follow(storage, block, self._changes)
        return output

    def label(self, tensors: Iterable[object], kind: TensorKind | None) -> None:
        """Says what these tensors are. Any that are new to it are taken to be from before the step."""
        for storage in self._storages(tensors):
            if id(storage) not in self._alive:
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

    def _follow(self, storage: torch.UntypedStorage, block: _Block, among: list[_Block]) -> None:
        self._alive[id(storage)], self._storages_by_id[id(storage)] = block, storage
        among.append(block)
        weakref.finalize(storage, self._freed, id(storage))

    def _freed(self, key: int) -> None:
        self._changes.append(self._alive.pop(key))

    def _storages(self, values: Iterable[object]) -> Iterator[torch.UntypedStorage]:
        for tensor in (local(each) for each in values if isinstance(each, Tensor)):
            if tensor.device == self._device and tensor.layout == torch.strided:
                yield tensor.untyped_storage()
