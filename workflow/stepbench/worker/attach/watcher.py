"""Hears of all that a script does, tells training from the rest, and says when a step has ended."""

from __future__ import annotations

import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from stepbench.switches.trace import Loader
from stepbench.worker import clock
from stepbench.worker.attach.by_hand import HandWrittenUpdate
from stepbench.worker.attach.hooks import hide_from_the_compiler
from stepbench.worker.attach.imports import Run
from stepbench.worker.attach.step_finder import StepFinder
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.compiling import compile_seconds
from stepbench.worker.protocol import BEGAN
from stepbench.worker.recorder import StepRecorder

_MOST_PASSES, _MOST_UNAIDED = 2048, 50
"""So many backward passes may come before the first update, and before any optimiser is made."""
_HOW = "stepbench times the updates of a PyTorch model; for any other program use `workload: command`"


class Watcher:
    def __init__(self, channel: LauncherChannel, patience_s: float) -> None:
        self.recorder = StepRecorder()
        self.finder = StepFinder(self.recorder, channel.report.batches)
        self.optimizers: weakref.WeakKeyDictionary[Optimizer, list[Any]] = weakref.WeakKeyDictionary()
        """Holds the script's optimisers, in the order in which they were made, with their first groups."""
        self.wrappers: list[Callable[[object, Run], Run]] = []
        """Each may put something around an outermost call."""
        self.on_error: Callable[[Exception], None] | None = None
        """While it is set, an error may be our doing, and must not unwind the script."""
        self.on_crash: Callable[[Exception], None] | None = None
        """While it is set, an error that ends the script may be our doing, wherever it was raised."""
        self.on_first_optimizer: Callable[[], None] = _nothing
        self.on_compile: Callable[[], None] = _nothing
        self.on_step: Callable[[], None] = _nothing
        self.before_update: Callable[[Optimizer], None] = _nothing
        self.after_update: Callable[[Optimizer], None] = _nothing
        self.after_backward: Callable[[], None] = _nothing
        self.is_busy = self.needs_every_update = False
        self.batches_in_an_epoch = 0
        self.loader: Loader | None = None
        self._by_hand: HandWrittenUpdate | None = None
        self._updated_in_backward: tuple[Optimizer, Any] | None = None
        self._channel, self._thread = channel, threading.get_ident()
        self._models: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
        self._is_trained: dict[int, bool] = {}
        self._patience_s = patience_s
        self._began: float | None = None
        self._is_in_backward = self._is_updating = self._is_saving = self._is_scaled = self._compiles = False
        self._functions = self._updates = 0
        os.register_at_fork(after_in_child=self._forked)

    def module_called(self, module: nn.Module, run: Run, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread or not self._is_model(module):
            return run(*args, **kwargs)
        self._channel.beat()
        if self._by_hand:
            self._look_for_an_update_by_hand(self._by_hand)
        self.is_busy = True
        try:
            is_idle = not torch.is_grad_enabled() and self.trains(module)
            if not is_idle:
                return self._called(module, run, args, kwargs)
            if module.training or self.finder.is_under_way:
                self.finder.step.is_idle_too = True
                self._ours(self.finder.made_up, output := self._called(module, run, args, kwargs))
                return output
            started = self.recorder.now()
            output = self._wrapped(module, run, args, kwargs)
            self.finder.evaluated(started)
            return output
        finally:
            self.is_busy = False

    def function_called(self, function: Run, args: Any, kwargs: Any) -> Any:
        """Watches the call of a compiled function, which may hide a model's call, and even an update."""
        if threading.get_ident() != self._thread or self._functions:
            return function(*args, **kwargs)
        before, updates = [(each, _version(each)) for each in self.optimizers], self._updates
        self._functions += 1
        try:
            output = self._called(function, function, args, kwargs)
        finally:
            self._functions -= 1
        for optimizer, version in before if updates == self._updates else ():
            if _version(optimizer) != version:
                self._updated(optimizer, None)
        return output

    def backward(self, run: Run, loss: object, args: Any, kwargs: Any) -> Any:
        if self._is_in_backward or threading.get_ident() != self._thread:
            return run(*args, **kwargs)
        if self._by_hand:
            self._look_for_an_update_by_hand(self._by_hand)
        scalar = loss if isinstance(loss, Tensor) and loss.numel() == 1 else None
        self._check(self._ours(self.finder.backward, scalar))
        was_busy, self.is_busy, self._is_in_backward = self.is_busy, True, True
        try:
            output = self._guarded(run, args, kwargs)
        finally:
            self.is_busy, self._is_in_backward = was_busy, False
        if self._updated_in_backward:
            (optimizer, skipped), self._updated_in_backward = self._updated_in_backward, None
            self._ours(self._end_step, optimizer, skipped)
            return output
        self._ours(self.after_backward)
        if self._by_hand or not self.recorder.count:
            self._ours(self._expect_an_update_by_hand)
        return output

    def made(self, optimizer: Optimizer) -> None:
        if not self.optimizers and not self.recorder.count:
            self._thread = threading.get_ident()
            self.on_first_optimizer()
        self.optimizers[optimizer] = list(optimizer.param_groups)
        self._is_trained.clear()

    def update(self, run: Run, optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        """Watches an optimiser's `step`. It may call another `step`, and with a closure it runs the model."""
        if self._is_updating:
            return run(optimizer, *args, **kwargs)
        if not self.recorder.count:  # one that was unpickled never ran `__init__`
            self.optimizers.setdefault(optimizer, [])
        was_busy, self.is_busy, self._is_updating = self.is_busy, True, True
        if callable(closure := kwargs.get("closure", args[0] if args else None)):
            ours = functools.partial(self._closure, closure, optimizer, was_busy, itertools.count())
            args, kwargs = (
                (args, {**kwargs, "closure": ours}) if "closure" in kwargs else ((ours, *args[1:]), kwargs)
            )
        elif self.finder.step.replayed_calls and type(optimizer).__module__.startswith("torch.optim."):
            run = _nothing  # Others may have chores of their own, as Shampoo has.
        elif self.finder.is_training():
            self.before_update(optimizer)
        # A fused optimiser is called even after an overflow, and skips the update on the device.
        skipped = getattr(optimizer, "found_inf", False) if self._is_scaled else None
        try:
            output = self._guarded(run, (optimizer, *args), kwargs)
        finally:
            self.is_busy, self._is_updating = was_busy, False
        self._updated(optimizer, skipped)
        return output

    def scaled_update(self, run: Run, optimizer: Optimizer) -> Any:
        updates, self._is_scaled = self._updates, True
        try:
            output = run()
        finally:
            self._is_scaled = False
        if updates == self._updates:
            self._updated(getattr(optimizer, "optimizer", optimizer), True)
        return output

    def waited(self, seconds: float, loader: Any) -> None:
        """Notes a wait for data. `loader` is a DataLoader or its iterator."""
        self.finder.waited_s += seconds
        report = self._channel.report
        if not report.batches.callee:
            report.batches.loader_batch = getattr(loader._index_sampler, "batch_size", None)
        if not (report.has_loader and report.batches.callee):
            report.has_loader = True
            self.loader = _described(loader)
            report.batches.loader_workers = self.loader.workers

    def drew(self, iterator: Any, samples: int) -> None:
        self._channel.beat()
        self.finder.drew(iterator._dataset, samples)

    def starts_epoch(self, loader: Any) -> None:
        self.finder.step.starts_epoch = True
        if not self.recorder.count:
            with suppress(TypeError):  # A stream has no length.
                self.batches_in_an_epoch = len(loader)

    def collected(self, seconds: float) -> None:
        self.finder.step.collecting_s += seconds

    def save(self, run: Run, args: Any, kwargs: Any) -> Any:
        is_pickling = bool(args) and isinstance(args[0], (torch.TypedStorage, torch.UntypedStorage))
        if self.is_busy or self._is_saving or is_pickling or threading.get_ident() != self._thread:
            return run(*args, **kwargs)
        started, self._is_saving = self.recorder.now(), True
        try:
            return run(*args, **kwargs)
        finally:
            self._is_saving = False
            self.finder.saved(started)

    def compiles(self) -> None:
        if not self._compiles:
            self._compiles = True
            hide_from_the_compiler()
            self._updated = torch.compiler.disable(self._updated)  # type: ignore[method-assign]
            for name in ("_expect_an_update_by_hand", "_look_for_an_update_by_hand", "_end_step"):
                setattr(self, name, torch.compiler.disable(getattr(self, name)))
            for name in ("called", "returned", "backward", "made_up"):
                setattr(self.finder, name, torch.compiler.disable(getattr(self.finder, name)))
            self.on_compile()

    def stop_telling_of_updates(self) -> None:
        self.before_update = self.after_update = _nothing
        self.needs_every_update = self._compiles  # Compiled code has been told, and would compile again.

    def _called(self, callee: object, run: Run, args: Any, kwargs: Any) -> Any:
        call = self._ours(self.finder.called, callee, args, kwargs)
        if not self.recorder.count and torch.is_grad_enabled():
            self._check(0)
        output = self._wrapped(callee, run, args, kwargs)
        if call:
            self._ours(self.finder.returned, call, output)
        return output

    def _wrapped(self, callee: object, run: Run, args: Any, kwargs: Any) -> Any:
        for wrap in self.wrappers:
            run = self._ours(wrap, callee, run)
        return self._guarded(run, args, kwargs)

    def _ours(self, work: Run, *args: object) -> Any:
        try:
            return work(*args)
        except Exception as error:
            self._channel.fail_with(error)

    def _guarded(self, run: Run, args: Any, kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        except Exception as error:
            if self.on_error:
                self.on_error(error)
            raise

    def _closure(
        self, closure: Run, optimizer: Optimizer, was_busy: bool, calls: Iterator[int], *args: Any
    ) -> Any:
        self.is_busy, is_repeat = was_busy, next(calls) > 0
        try:
            with self.finder.uncounted() if is_repeat else nullcontext():
                loss = closure(*args)
        finally:
            self.is_busy = True
        if not is_repeat:
            self.before_update(optimizer)
        return loss

    def _updated(self, optimizer: Optimizer, skipped: Any) -> None:
        self._updates += 1
        if optimizer is not self._by_hand and not self.recorder.count:
            self._by_hand = None
        if not self.finder.is_training():
            return
        try:
            if (
                self.recorder.is_on_gpu
                and torch.cuda.is_initialized()
                and torch.cuda.is_current_stream_capturing()
            ):
                self._channel.fail(
                    "unsupported", "it records its step in a CUDA graph, whose replays cannot be seen"
                )
            self.after_update(optimizer)
            if self._is_in_backward:  # Each weight may have an optimiser of its own, in a gradient hook.
                self._updated_in_backward = self._updated_in_backward or (optimizer, skipped)
            else:
                self._end_step(optimizer, skipped)
        except Exception as error:
            self._channel.fail_with(error)

    def _end_step(self, optimizer: Optimizer, skipped: Any) -> None:
        if self.finder.updated(optimizer, skipped):
            self.on_step()
            self.finder.step.collecting_s = 0  # We collect to read memory, outside the timed steps.

    def _expect_an_update_by_hand(self) -> None:
        """Looks at the weights after a backward pass, unless an optimiser has shown that it updates them."""
        if not self.recorder.count:
            self._by_hand = HandWrittenUpdate(self.all_parameters(), keeps_all=self.needs_every_update)
        if self._by_hand:
            self._by_hand.note_backward(with_values=self.needs_every_update or not self.recorder.count)

    def _look_for_an_update_by_hand(self, update: HandWrittenUpdate) -> None:
        if self._is_updating or not self._ours(update.has_happened):
            return
        if not self.recorder.count:
            self.made(update)
        if self.needs_every_update:
            with update.as_before():
                self.before_update(update)
        update.forget()
        self._updated(update, None)

    def _is_model(self, module: nn.Module) -> bool:
        if id(module) in self._models:
            return True
        is_the_compilers = self._functions and isinstance(module, torch.fx.GraphModule)
        if is_the_compilers or next(module.parameters(), None) is None:
            return False
        self._models[id(module)] = module
        self._is_trained.pop(id(module), None)
        return True

    def all_parameters(self) -> list[Tensor]:
        """Gives the weights of all models that have been called, frozen ones too."""
        return list(
            {id(each): each for model in self._models.values() for each in model.parameters()}.values()
        )

    def trained_parameters(self) -> dict[int, Tensor]:
        """Gives the weights of all optimisers, by their `id`."""
        groups = (group for each, first in self.optimizers.items() for group in (*first, *each.param_groups))
        weights = (each for group in groups for each in group["params"])
        return {id(each): each for each in weights if _is_trained(each)}

    def trains(self, module: nn.Module) -> bool:
        """Says whether an optimiser steps the module. A frozen teacher or encoder is part of the step."""
        if id(module) not in self._is_trained:
            stepped = {
                id(each) for one in self.optimizers for group in one.param_groups for each in group["params"]
            }
            self._is_trained[id(module)] = any(id(each) in stepped for each in module.parameters())
        return self._is_trained[id(module)]

    def _check(self, passes: int) -> None:
        """Fails the run if its first update is overdue. The launcher waits only for training to begin."""
        if self.recorder.count:
            return
        if self._began is None:
            self._began = clock.now()
            self._channel.say(BEGAN)
        most = _MOST_PASSES if self.optimizers else _MOST_UNAIDED
        patience_s = self._patience_s if self.optimizers else self._patience_s / 10
        if passes >= most:
            self._channel.fail("crashed", f"no optimiser step was seen in {passes} backward passes. {_HOW}")
        if clock.now() - self._began - (compile_seconds() or 0) > patience_s:
            why = f"no optimiser step was seen in {patience_s:g} s of training"
            self._channel.fail("timeout", f"{why}; raise `startup_timeout` if one takes longer. {_HOW}")

    def _forked(self) -> None:
        """Stops watching in a forked child once training is set up. An earlier child may become a rank."""
        self._thread = 0 if self.optimizers else threading.get_ident()


def _described(loader: Any) -> Loader:
    """An iterator has the options of its DataLoader, with an underscore before each."""
    prefix = "" if isinstance(loader, torch.utils.data.DataLoader) else "_"
    options = ("num_workers", "pin_memory", "persistent_workers")
    return Loader(*(getattr(loader, prefix + name) for name in options))


def _version(optimizer: Optimizer) -> int:
    """Gives a number that rises when the weights are changed in place."""
    weights: list[Tensor] = next((group["params"] for group in optimizer.param_groups if group["params"]), [])
    return sum(each._version for each in (*weights[:2], *weights[-2:]))


def _is_trained(weight: Tensor) -> bool:
    """A master copy needs no gradient of its own, and is handed one."""
    return bool(weight.numel()) and (weight.requires_grad or weight.grad is not None)


def _nothing(*_: object, **__: object) -> None:
    pass
