"""Makes a script's steps cost almost nothing, so that it reaches a chore which is thousands of steps away.

A training call returns what it gave before for inputs of those shapes, so the backward pass ends there. The
gradients are zero, and torch's own optimisers skip the update. The loop, the loader, the scheduler and every
call without gradients run for real, and so does a call with new shapes, which may compile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from stepbench.switches.base import Run
from stepbench.worker import ranks
from stepbench.worker.attach import batches
from stepbench.worker.attach.watcher import Watcher

_KEPT_ELEMENTS = 2**14
"""Of a larger output, such as a language model's logits, only one value is kept."""

Replay = Callable[[], Any]


class FastForward:
    def __init__(self, watcher: Watcher) -> None:
        self.is_on = False
        self._watcher = watcher
        self._replays: dict[object, Replay | None] = {}
        self._unproven: dict[object, tuple[bool, Replay | None]] = {}
        """Holds the new calls since the last backward pass. Some may have evaluated without `no_grad`."""
        self._is_in_training_mode = True
        self._zeros: list[tuple[Tensor, Tensor]] = []
        watcher.wrappers.append(self._around)
        watcher.after_backward = self._after_backward

    def _around(self, model: object, run: Run) -> Run:
        if not (isinstance(model, nn.Module) and torch.is_grad_enabled() and self._watcher.trains(model)):
            return run
        has_peers = ranks.have_peers()
        if has_peers and not isinstance(model, nn.parallel.DistributedDataParallel):
            return run  # A sharded model keeps state from its forward pass to its update.

        def replayed(*args: Any, **kwargs: Any) -> Any:
            step, self._is_in_training_mode = self._watcher.finder.step, model.training
            shapes = (_shape(each) for each in batches.tensors((args, kwargs)))
            key = id(model), model.training, *shapes
            replay = self._replays.get(key) if self.is_on else None
            # DDP's ranks wait for each other's gradients, so all must skip the same calls.
            if has_peers and ranks.on_any_rank(not replay, self._watcher.recorder.device):
                replay = None
            if replay:
                step.replayed_calls += 1
                return replay()
            step.real_calls += 1
            self._zeros.clear()
            output = run(*args, **kwargs)
            if key not in self._replays and key not in self._unproven:
                self._unproven[key] = model.training, replay_of(output)
            return output

        return replayed

    def _after_backward(self) -> None:
        for key, (mode, replay) in self._unproven.items():
            if mode == self._is_in_training_mode:
                self._replays[key] = replay
        self._unproven.clear()
        self._give_gradients()

    def _give_gradients(self) -> None:
        """Gives the weights gradients, since a loss scaler, a logger or a hand-written update reads them."""
        if not self._watcher.finder.step.replayed_calls:
            return
        if not self._zeros:
            weights = self._watcher.trained_parameters().values()
            self._zeros = [(each, torch.zeros_like(each)) for each in weights]
        for weight, zeros in self._zeros:
            if weight.grad is None:
                weight.grad = zeros


def replay_of(output: object) -> Replay | None:
    """Gives a function that makes such an output anew, or None if it holds an object that cannot be made."""
    leaves, layout = pytree.tree_flatten(output)
    makers: list[Replay] = []
    for leaf in leaves:
        if isinstance(leaf, Tensor) and batches.is_plain(leaf):
            makers.append(_maker_of(leaf))
        elif type(leaf).__name__.endswith("Cache"):  # It has the keys and values of transformers' attention.
            makers.append(lambda: None)
        elif next(batches.tensors(leaf), None) is None:
            makers.append(lambda leaf=leaf: leaf)  # type: ignore[misc]
        else:
            return None
    return lambda: pytree.tree_unflatten([make() for make in makers], layout)


def _maker_of(tensor: Tensor) -> Replay:
    kept, needs_gradient = tensor.detach(), tensor.requires_grad
    if kept.numel() > _KEPT_ELEMENTS:
        kept = kept[(0,) * kept.ndim]
    kept, shape = kept.clone(), tensor.shape

    def make() -> Tensor:
        # The leaf stays small, since its gradient lives as long as the script holds the output. The clone is
        # no leaf, so the script may change it in place.
        leaf = kept.detach().requires_grad_(needs_gradient)
        return leaf.expand(shape).clone(memory_format=torch.contiguous_format)

    return make


def _shape(tensor: Tensor) -> object:
    return object() if tensor.is_nested else tensor.shape
