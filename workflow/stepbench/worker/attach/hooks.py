"""Puts thin wrappers around the few places in torch through which all training passes.

Torch's own global hooks would slow every layer, and break compiled graphs. Here, code that is being compiled
goes straight to the original, and the compiler skips our frames.
"""

from __future__ import annotations

import collections
import functools
import gc
import sys
import threading
from types import CodeType
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling as is_compiling
from torch.optim import Optimizer

from stepbench.worker import clock
from stepbench.worker.attach import own_frames
from stepbench.worker.attach.imports import Imports, Run, replace


class ModelListener(Protocol):
    is_busy: bool
    """A model is at work, so a call of a layer is not the outermost."""

    def module_called(self, module: nn.Module, run: Run, args: Any, kwargs: Any) -> Any: ...
    def function_called(self, function: Run, args: Any, kwargs: Any) -> Any: ...
    def compiles(self) -> None: ...


class Listener(ModelListener, Protocol):
    needs_every_update: bool

    def backward(self, run: Run, loss: object, args: Any, kwargs: Any) -> Any: ...
    def made(self, optimizer: Optimizer) -> None: ...
    def update(self, run: Run, optimizer: Optimizer, args: Any, kwargs: Any) -> Any: ...
    def scaled_update(self, run: Run, optimizer: Optimizer) -> Any: ...
    def waited(self, seconds: float, loader: Any) -> None: ...
    def drew(self, iterator: Any, samples: int) -> None: ...
    def starts_epoch(self, loader: Any) -> None: ...
    def collected(self, seconds: float) -> None: ...
    def save(self, run: Run, args: Any, kwargs: Any) -> Any: ...


def install(listener: Listener, imports: Imports) -> None:
    of_modules(listener)
    _of_gradients(listener)
    _of_optimizers(listener)
    _of_loaders(listener)
    _of_the_collector(listener)
    imports.around_savers(listener.save)
    own_frames.hide()


def hide_from_the_compiler() -> None:
    """Makes Dynamo skip our modules. Between graphs it would compile any function that meets a tensor."""
    from torch._dynamo.eval_frame import skip_code

    modules = [each for name, each in list(sys.modules.items()) if name.startswith("stepbench.")]
    members = [each for module in modules for each in vars(module).values()]
    members += [each for kind in members if isinstance(kind, type) for each in vars(kind).values()]
    files = {module.__file__ for module in modules}
    codes = [
        code
        for each in members
        if isinstance(code := getattr(each, "__code__", None), CodeType) and code.co_filename in files
    ]
    for code in codes:
        skip_code(code)
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]


def of_modules(listener: ModelListener) -> None:
    def __call__(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        # In place of torch's function, and not around it, so that a layer's call costs no further frame.
        run: Run = self._call_impl if self._compiled_call_impl is None else self._compiled_call_impl
        if is_compiling() or listener.is_busy:
            return run(*args, **kwargs)
        return listener.module_called(self, run, args, kwargs)

    nn.Module.__call__ = __call__  # type: ignore[method-assign]

    @replace(torch, "compile")
    def _(compile: Run) -> Run:
        def watched_compile(model: Any = None, *more: Any, **options: Any) -> Any:
            if is_compiling():
                return compile(model, *more, **options)
            listener.compiles()
            if model is None:
                return functools.partial(watched_compile, **options)
            compiled = compile(model, *more, **options)
            if isinstance(compiled, (nn.Module, type)):
                return compiled

            @functools.wraps(compiled)
            def function(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() or listener.is_busy:
                    return compiled(*args, **kwargs)
                return listener.function_called(compiled, args, kwargs)

            return function

        return watched_compile


def _of_gradients(listener: Listener) -> None:
    scaled: list[Any] = [None, None]
    """Holds the loss scaler's last output, and its input."""

    @replace(torch.autograd, "backward")
    def _(backward: Run) -> Run:
        def watched(tensors: Any, *args: Any, **kwargs: Any) -> Any:
            if is_compiling():
                return backward(tensors, *args, **kwargs)
            loss = scaled[1] if tensors is scaled[0] else tensors
            scaled[:] = None, None
            return listener.backward(backward, loss, (tensors, *args), kwargs)

        return watched

    @replace(torch.amp.GradScaler, "scale")
    def _(scale: Run) -> Run:
        def watched(self: Any, outputs: Any) -> Any:
            result = scale(self, outputs)
            if not is_compiling() and isinstance(outputs, Tensor) and outputs.requires_grad:
                scaled[:] = result, outputs
            return result

        return watched

    @replace(torch.amp.GradScaler, "step")
    def _(step: Run) -> Run:
        def watched(self: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if is_compiling() or not self.is_enabled():
                return step(self, optimizer, *args, **kwargs)
            return listener.scaled_update(
                functools.partial(step, self, optimizer, *args, **kwargs), optimizer
            )

        return watched


def _of_optimizers(listener: Listener) -> None:
    @replace(Optimizer, "__init__")
    def _(init: Run) -> Run:
        def watched(self: Optimizer, *args: Any, **kwargs: Any) -> None:
            init(self, *args, **kwargs)
            listener.made(self)

        return watched

    # Torch passes each optimiser's `step` through this once. Its hooks would sit in a profiler's range.
    with_torchs_hooks = Optimizer.profile_hook_step

    def with_ours(step: Run) -> Run:
        hooked = with_torchs_hooks(step)

        @functools.wraps(hooked)
        def watched(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
            if not is_compiling():
                return listener.update(hooked, self, args, kwargs)
            if listener.needs_every_update:
                torch._dynamo.graph_break()
            return hooked(self, *args, **kwargs)

        return watched

    Optimizer.profile_hook_step = staticmethod(with_ours)  # type: ignore[method-assign, assignment]


def _of_loaders(listener: Listener) -> None:
    """Counts a DataLoader's samples, and times the waits for it. Only the main thread's cost time."""
    main, iterators = threading.main_thread().ident, torch.utils.data.dataloader._BaseDataLoaderIter

    def timed(run: Run, loader: Any) -> Any:
        if threading.get_ident() != main:
            return run(loader)
        started = clock.now()
        try:
            return run(loader)
        finally:
            listener.waited(clock.now() - started, loader)

    def sizes_of(iterator: Any) -> collections.deque[int]:
        """Gives the sizes of the batches that were asked for, and that workers may still be making."""
        return vars(iterator).setdefault("_stepbench_sizes", collections.deque())

    @replace(torch.utils.data.DataLoader, "__iter__")
    def _(start: Run) -> Run:
        def watched(self: Any) -> Any:
            if is_compiling():
                return start(self)
            listener.starts_epoch(self)
            if self._iterator is not None:  # Its workers persist, and start again.
                sizes_of(self._iterator).clear()
            return timed(start, self)

        return watched

    @replace(iterators, "_next_index")
    def _(next_index: Run) -> Run:
        def watched(self: Any) -> Any:
            rows = next_index(self)
            if self._auto_collation and hasattr(rows, "__len__"):
                sizes_of(self).append(len(rows))
            return rows

        return watched

    @replace(iterators, "__next__")
    def _(next_batch: Run) -> Run:
        def watched(self: Any) -> Any:
            if is_compiling():
                return next_batch(self)
            batch = timed(next_batch, self)
            if sizes := sizes_of(self):
                listener.drew(self, sizes.popleft())
            return batch

        return watched


def _of_the_collector(listener: Listener) -> None:
    """Times Python's full collections. The small ones come so often that they belong to the plain step."""
    started = 0.0

    def time_a_collection(phase: str, details: dict[str, int]) -> None:
        nonlocal started
        if details["generation"] == 2:
            if phase == "stop":
                listener.collected(clock.now() - started)
            started = clock.now()

    gc.callbacks.append(time_a_collection)
