"""Turns a script's calls, backward passes and updates into steps. Nothing here waits for the device in one.

The first optimiser to step ends every step. A step's samples are those of the backward passes that led to it:
of each, the first tensor that a model was given.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepbench.worker.attach import batches
from stepbench.worker.compiling import compiled_graphs
from stepbench.worker.protocol import BatchSource, Step
from stepbench.worker.recorder import StepRecorder, read_update

_REMEMBERED = 16
_SURELY_A_MODEL_BYTES = 2**28
_STEPS_LOOKED_AT = 2
"""The token ids of so many steps are searched for padding, which waits for the device."""
_LEADER_PATIENCE = 64
"""After so many iterations of other optimisers, the one that ended the steps is taken to have retired."""


class Call(NamedTuple):
    callee: object
    batch: Tensor | None
    weight: int
    """Ranks calls: 2 for a module, 1 for a function, 0 without gradients, as a checkpointed one may be."""
    ids: Tensor | None = None
    mask: Tensor | None = None


class _Pass(NamedTuple):
    callee: object
    shape: tuple[int, ...]
    is_derived: bool
    """Its input came out of another model."""
    loss: Tensor | None
    fingerprint: Any
    padded_tokens: int = 0
    tokens: Any = 0


class _FoundStep(NamedTuple):
    step: Step
    passes: list[_Pass]
    lr: Any
    skipped: Any
    source: BatchSource

    def read(self) -> Step:
        step, counted = self.step, _counted(self.passes)
        step.samples = sum(each.shape[min(self.source.axis, len(each.shape) - 1)] for each in counted)
        step.micro_batches, step.shape = len(counted), list(counted[0].shape) if counted else []
        if self.source.takes_tokens:
            step.counts["tokens"] = sum(int(each.tokens) for each in counted)
            if not self.source.has_hidden_padding:
                step.counts["padded_tokens"] = sum(each.padded_tokens for each in counted)
        return read_update(step, (each.loss for each in self.passes), self.lr, self.skipped)


class StepFinder:
    def __init__(self, recorder: StepRecorder, source: BatchSource) -> None:
        self.step = Step()
        """This is the step under way."""
        self.last: _FoundStep
        self.pending: Call | None = None
        """This is the first of the weightiest calls since the last backward pass."""
        self.fingerprint: Callable[[Call], Any] | None = None
        self.waited_s = 0.0
        """Adds up the wait for a loader since the last call."""
        self._recorder, self._source = recorder, source
        self._passes: list[_Pass] = []
        self._made_up: list[weakref.ref[torch.UntypedStorage]] = []
        self._are_spent = False
        self._leader: Callable[[], object] = lambda: None
        self._others = self._graphs = 0
        self._drawn: dict[int, list[int]] = {}
        """Holds the sizes of the batches since the last backward pass, by dataset, with the latest last."""
        self._updated_groups: set[int] = set()
        self._evaluated_at: float | None = None

    def called(self, callee: object, args: tuple[object, ...], kwargs: object) -> Call | None:
        """Notes a model's call, and gives it if it is now the pending one and has gradients."""
        self._count_wait()
        weight = 0 if not torch.is_grad_enabled() else 2 if isinstance(callee, nn.Module) else 1
        self.step.spare_calls += not (weight and getattr(callee, "training", True))
        if self.pending and self.pending.weight >= weight:
            self.step.repeats += weight == 2 and self.pending.callee is callee
            return None
        batch = batches.first_batch(args, kwargs)
        self.pending = Call(callee, batch, weight, *batches.token_ids(batch, args, kwargs))
        if weight and not self._recorder.count:
            self._recorder.begin()
        return self.pending if weight else None

    def returned(self, call: Call, output: object) -> None:
        """Drops the pending call if its output needs no gradient, as a frozen model's does not."""
        if self.pending is call and not (isinstance(output, Tensor) and output.requires_grad):
            found = False
            for tensor in batches.tensors(output):
                if tensor.requires_grad:
                    return
                found = True
            if found or output is None:
                self.pending = None

    def made_up(self, output: object) -> None:
        """Notes what a trained model made without gradients, as a GAN's fakes may be."""
        self._made_up += (
            weakref.ref(each.untyped_storage()) for each in batches.tensors(output) if batches.is_plain(each)
        )
        del self._made_up[:-_REMEMBERED]

    @property
    def is_under_way(self) -> bool:
        """Says whether a pass has begun for the next update."""
        return bool((self._passes and not self._are_spent) or (self.pending and self.pending.weight))

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """Leaves out the passes over a batch that has been counted already, as in a line search."""
        passes, calls = list(self._passes), self.step.spare_calls
        yield
        self._passes, self.step.spare_calls = passes, calls

    def drew(self, dataset: object, samples: int) -> None:
        self._drawn[id(dataset)] = [*self._drawn.pop(id(dataset), ()), samples]

    def evaluated(self, started: float) -> None:
        """Counts a call as evaluation, along with the time between two such calls."""
        self.step.spare_calls += 1
        self.step.evaluation_s += (now := self._recorder.now()) - (self._evaluated_at or started)
        self._evaluated_at, self.waited_s = now, 0
        self._drawn.clear()

    def saved(self, started: float) -> None:
        self.step.saves_s.append(self._recorder.now() - started)
        self._evaluated_at = None

    def backward(self, loss: Tensor | None) -> int:
        """Notes a backward pass, and gives the number of passes since an update."""
        if self._are_spent:
            self._passes, self._are_spent = [], False
        callee, batch, weight, ids, mask = call = self.pending or Call(None, None, 1)
        if self._drawn:
            self.step.drawn += sum(self._drawn.popitem()[1])
            self._drawn.clear()
        self._updated_groups.clear()
        self.step.spare_calls -= not (weight and getattr(callee, "training", True))
        if not self._recorder.count:
            self._recorder.begin()
        self.pending = None
        if loss is not None:
            # A CUDA graph writes each step's loss to the same place.
            may_be_overwritten = self._recorder.is_on_gpu or not self._recorder.count
            loss = loss.data.clone() if may_be_overwritten else loss.data
        if batch is None:
            self._passes.append(_Pass(callee, (), False, loss, None))
        else:
            shape = (len(batch),) if batch.is_nested else batch.shape
            is_derived = batch.grad_fn is not None or (bool(self._made_up) and self._is_made_up(batch))
            fingerprint = self.fingerprint(call) if self.fingerprint and batch.numel() else None
            self._passes.append(_Pass(callee, shape, is_derived, loss, fingerprint, *self._tokens(ids, mask)))
        return len(self._passes)

    def is_training(self) -> bool:
        """Says whether training has begun. Some scripts step once at the start, to quieten a scheduler."""
        return bool(self._recorder.count or self._passes or (self.pending and self.pending.weight))

    def updated(self, optimizer: torch.optim.Optimizer, skipped: Any) -> bool:
        """Notes an optimiser's update, and says whether that ended a step."""
        if self._is_a_further_group(optimizer):
            return False
        self._others += not self._are_spent
        if self._leader() is None or self._others > _LEADER_PATIENCE:
            self._leader = weakref.ref(optimizer)
        if self._leader() is not optimizer:
            self._are_spent = True
            return False
        if not self._passes and self.pending:  # its gradients came from `autograd.grad`
            self.backward(None)
        self._updated_groups = set(map(id, optimizer.param_groups))
        if not self._recorder.count:
            self._recorder.set_device(device_of(optimizer))
        self.step.graphs = compiled_graphs() - self._graphs
        self._graphs += self.step.graphs
        if not self._source.callee:  # It is done now, while the loader that fed the step is the latest.
            self._find_source()
        self._count_wait()
        lr = optimizer.param_groups[0].get("lr")
        lr = lr.clone() if isinstance(lr, Tensor) else lr
        self.last = _FoundStep(self.step, self._passes, lr, skipped, self._source)
        self._recorder.end_step(self.last)
        self.step, self._passes, self._others, self._are_spent = Step(), [], 0, False
        self.pending = self.pending if self.pending and self.pending.weight else None
        return True

    def fingerprints(self) -> list[Any]:
        """Gives the fingerprints of the last step's batches."""
        return [each.fingerprint for each in _counted(self.last.passes) if each.fingerprint is not None]

    def _is_a_further_group(self, optimizer: torch.optim.Optimizer) -> bool:
        """Says whether an update only goes on with the last one. ZeRO steps each group of weights apart."""
        if self._leader() is not optimizer or self._passes or not self._updated_groups:
            return False
        groups = set(map(id, optimizer.param_groups))
        is_further = groups.isdisjoint(self._updated_groups)
        self._updated_groups |= groups
        return is_further

    def _tokens(self, ids: Tensor | None, mask: Tensor | None) -> tuple[int, Any]:
        """Counts a batch's tokens with their padding, and without it. The latter may stay on the device."""
        if ids is None:
            return 0, 0
        if mask is not None:
            return ids.numel(), mask.count_nonzero()
        if self._recorder.count < _STEPS_LOOKED_AT and batches.looks_padded(ids):
            self._source.has_hidden_padding = True
        return ids.numel(), ids.numel()

    def _find_source(self) -> None:
        if counted := _counted(self._passes):
            source, callee = self._source, counted[0].callee
            source.callee = batches.name_of(callee)
            source.takes_tokens = bool(counted[0].padded_tokens) and batches.embeds(callee)
            source.axis = batches.batch_axis(callee, list(counted[0].shape), source.loader_batch)
            source.may_be_sequence_first = not source.axis and batches.may_be_sequence_first(callee)

    def _is_made_up(self, batch: Tensor) -> bool:
        return batches.is_plain(batch) and any(each() is batch.untyped_storage() for each in self._made_up)

    def _count_wait(self) -> None:
        self.step.data_wait_s += self.waited_s
        self.waited_s, self._evaluated_at = 0, None


def _counted(passes: list[_Pass]) -> list[_Pass]:
    """Gives the passes whose samples count. A GAN's generator and its fakes bring none of their own."""
    fed = [each for each in passes if each.shape]
    return fed[:1] + [each for each in fed[1:] if each.callee is fed[0].callee and not each.is_derived]


def device_of(optimizer: torch.optim.Optimizer) -> torch.device:
    """Gives the device that trains. An optimiser on the host may serve a model on a GPU."""
    weights = [each for group in optimizer.param_groups for each in group["params"]]
    if gpu := next((each.device for each in weights if each.device.type != "cpu"), None):
        return gpu
    # A model on the GPU takes a byte for each weight at least, and a stray tensor there takes less.
    least_bytes = max(1, min(sum(each.numel() for each in weights), _SURELY_A_MODEL_BYTES))
    is_in_use = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() >= least_bytes
    return torch.device("cuda", torch.cuda.current_device()) if is_in_use else torch.device("cpu")
