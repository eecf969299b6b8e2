"""Turns a script's calls, backward passes and updates into steps. Nothing here waits for the device in one.

The first optimiser to step ends every step. A step's samples are those of the backward passes that led to it:
of each, the first tensor that a model was given.
"""

from __future__ import annotations

import math
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepbench.worker.attach import batches
from stepbench.worker.compiling import compiled_graphs
from stepbench.worker.protocol import Step, WorkerReport

_REMEMBERED = 16
_LEADER_PATIENCE = 64
"""Iterations of other optimisers, after which the one that ended the steps is taken to have retired."""


class Call(NamedTuple):
    callee: object
    batch: Tensor | None
    weight: int
    """A module tells more than a function around it. A call without gradients may be a checkpointed one."""


class _Pass(NamedTuple):
    callee: object
    shape: tuple[int, ...]
    is_derived: bool
    """Its input came out of another model."""
    loss: Tensor | None
    fingerprint: Tensor | None


class _Taken(NamedTuple):
    step: Step
    marks: tuple[Any, Any]
    passes: list[_Pass]
    lr: Any
    skipped: Any


class StepFinder:
    def __init__(self, account: WorkerReport) -> None:
        self.device, self.is_on_gpu = torch.device("cpu"), False
        self.taken: list[_Taken] = []
        self.pending: Call | None = None
        """The first of the weightiest calls since the last backward pass."""
        self.fingerprint: Callable[[Tensor], Tensor] | None = None
        self.loader_batch: int | None = None
        self.waited_s = 0.0
        """For a loader, since the last call."""
        self._account, self.step = account, Step()
        self._passes: list[_Pass] = []
        self._made_up: list[weakref.ref[torch.UntypedStorage]] = []
        self._are_spent = False
        self._leader: Callable[[], object] = lambda: None
        self._others = self._graphs = 0
        self._evaluated_at: float | None = None
        self._start: Any = None

    def called(self, callee: object, args: tuple[object, ...], kwargs: object) -> Call | None:
        """Gives the call, if it is now the pending one and has gradients."""
        self._count_wait()
        weight = 0 if not torch.is_grad_enabled() else 2 if isinstance(callee, nn.Module) else 1
        self.step.spare_calls += not (weight and getattr(callee, "training", True))
        if self.pending and self.pending.weight >= weight:
            self.step.repeats += weight == 2 and self.pending.callee is callee
            return None
        self.pending = Call(callee, batches.first_batch(args, kwargs), weight)
        if weight:
            self._start = self._start or time.perf_counter()
        return self.pending if weight else None

    def returned(self, call: Call, output: object) -> None:
        """A frozen model's call leads to no backward pass."""
        if self.pending is call and not (isinstance(output, Tensor) and output.requires_grad):
            found = False
            for tensor in batches.tensors(output):
                if tensor.requires_grad:
                    return
                found = True
            if found or output is None:
                self.pending = None

    def made_up(self, output: object) -> None:
        """By a trained model without gradients, as a GAN's fakes may be."""
        self._made_up += (
            weakref.ref(each.untyped_storage()) for each in batches.tensors(output) if _is_plain(each)
        )
        del self._made_up[:-_REMEMBERED]

    @property
    def is_under_way(self) -> bool:
        """Whether a pass has begun for the next update."""
        return bool((self._passes and not self._are_spent) or (self.pending and self.pending.weight))

    @contextmanager
    def uncounted(self) -> Iterator[None]:
        """For passes over a batch that has been counted, as in a line search."""
        passes, calls = list(self._passes), self.step.spare_calls
        yield
        self._passes, self.step.spare_calls = passes, calls

    def evaluated(self, started: float) -> None:
        """What lies between two such calls is evaluation too."""
        self.step.spare_calls += 1
        self.step.evaluation_s += (now := self.now()) - (self._evaluated_at or started)
        self._evaluated_at, self.waited_s = now, 0

    def saved(self, started: float) -> None:
        self.step.saves_s.append(self.now() - started)
        self._evaluated_at = None

    def backward(self, loss: Tensor | None) -> int:
        """Gives the number of passes since an update."""
        if self._are_spent:
            self._passes, self._are_spent = [], False
        callee, batch, weight = self.pending or (None, None, 1)
        self.step.spare_calls -= not (weight and getattr(callee, "training", True))
        self._start, self.pending = self._start or time.perf_counter(), None
        # A CUDA graph writes each step's loss to the same place.
        self._passes.append(
            _Pass(
                callee,
                () if batch is None else (len(batch),) if batch.is_nested else batch.shape,
                batch is not None
                and (batch.grad_fn is not None or (bool(self._made_up) and self._is_made_up(batch))),
                None
                if loss is None
                else loss.data.clone()
                if self.is_on_gpu or not self.taken
                else loss.data,
                self.fingerprint(batch) if self.fingerprint and batch is not None and batch.numel() else None,
            )
        )
        return len(self._passes)

    def is_training(self) -> bool:
        """Some scripts step once at the start, to quieten a scheduler."""
        return bool(self.taken or self._passes or (self.pending and self.pending.weight))

    def updated(self, optimizer: torch.optim.Optimizer, skipped: Any) -> bool:
        """Gives whether that ended a step."""
        self._others += not self._are_spent
        if self._leader() is None or self._others > _LEADER_PATIENCE:
            self._leader = weakref.ref(optimizer)
        if self._leader() is not optimizer:
            self._are_spent = True
            return False
        if not self._passes and self.pending:  # its gradients came from `autograd.grad`
            self.backward(None)
        if not self.taken:
            self.device = _device_of(optimizer)
            self.is_on_gpu = self.device.type != "cpu"
        self.step.graphs = compiled_graphs() - self._graphs
        self._graphs += self.step.graphs
        if not self._account.counted:  # while the loader that fed it is the latest
            self._count_samples(self.step, self._passes)
        self._count_wait()
        lr, end = optimizer.param_groups[0].get("lr"), self._mark() if self.taken else self.now()
        lr = lr.clone() if isinstance(lr, Tensor) else lr
        self.taken.append(_Taken(self.step, (self._start or end, end), self._passes, lr, skipped))
        self.step, self._passes, self._others, self._are_spent = Step(), [], 0, False
        self.pending = self.pending if self.pending and self.pending.weight else None
        self._start = end if len(self.taken) > 1 else self._mark()
        return True

    def restart(self) -> None:
        """After work of our own between two steps."""
        self.now()
        self._start = self._mark()

    def now(self) -> float:
        """Once the device has caught up."""
        if self.is_on_gpu:
            getattr(torch, self.device.type).synchronize(self.device)
        return time.perf_counter()

    def read(self, first: int = 0) -> list[Step]:
        """The steps from that one on, filled in now so that taking them cost little."""
        self.now()
        for step, (start, end), passes, lr, skipped in self.taken[first:]:
            self._count_samples(step, passes)
            losses = [each.loss for each in passes if each.loss is not None]
            step.ms = 1000 * (end - start) if isinstance(end, float) else start.elapsed_time(end)
            loss = sum(float(getattr(each, "_local_tensor", each)) for each in losses)
            step.loss = loss if losses and math.isfinite(loss) else None
            step.has_loss = bool(losses)
            step.lr = None if lr is None else float(lr)
            step.skipped = None if skipped is None else bool(skipped)
        return [each.step for each in self.taken[first:]]

    def fingerprints(self) -> list[Tensor]:
        """Of the batches of the last step."""
        return [each.fingerprint for each in _counted(self.taken[-1].passes) if each.fingerprint is not None]

    def _count_samples(self, step: Step, passes: list[_Pass]) -> None:
        counted = _counted(passes)
        account = self._account
        if counted and not account.counted:
            callee = counted[0].callee
            account.counted = batches.name_of(callee)
            account.batch_axis = batches.batch_axis(callee, list(counted[0].shape), self.loader_batch)
            account.may_be_sequence_first = not account.batch_axis and batches.may_be_sequence_first(callee)
            account.loader_batch = self.loader_batch
        step.samples = sum(each.shape[min(account.batch_axis, len(each.shape) - 1)] for each in counted)
        step.micro_batches, step.shape = len(counted), list(counted[0].shape) if counted else []

    def _is_made_up(self, batch: Tensor) -> bool:
        return _is_plain(batch) and any(each() is batch.untyped_storage() for each in self._made_up)

    def _count_wait(self) -> None:
        self.step.data_wait_s += self.waited_s
        self.waited_s, self._evaluated_at = 0, None

    def _mark(self) -> Any:
        if not self.is_on_gpu:
            return time.perf_counter()
        gpu = getattr(torch, self.device.type)
        (event := gpu.Event(enable_timing=True)).record(gpu.current_stream(self.device))
        return event


def _counted(passes: list[_Pass]) -> list[_Pass]:
    """A GAN's generator, and its fakes, bring no samples of their own."""
    fed = [each for each in passes if each.shape]
    return fed[:1] + [each for each in fed[1:] if each.callee is fed[0].callee and not each.is_derived]


def _is_plain(tensor: Tensor) -> bool:
    return type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_nested


def _device_of(optimizer: torch.optim.Optimizer) -> torch.device:
    """An optimiser on the host may serve a model on a GPU."""
    devices = [each.device for group in optimizer.param_groups for each in group["params"]]
    if gpu := next((device for device in devices if device.type != "cpu"), None):
        return gpu
    is_in_use = torch.cuda.is_initialized() and torch.cuda.max_memory_allocated()
    return torch.device("cuda", torch.cuda.current_device()) if is_in_use else torch.device("cpu")
