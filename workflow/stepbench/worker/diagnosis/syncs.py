"""Finds the lines at which the host waits for a GPU, and lets a trial skip those waits."""

from __future__ import annotations

import collections
import functools
import sys
import warnings
from collections.abc import Callable, Generator
from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from stepbench.switches.base import Run
from stepbench.worker.diagnosis.protocol import Sync
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.recorder import StepRecorder

_READS = ("item", "tolist", "cpu", "__float__", "__int__", "__bool__")
_NOT_THE_USERS = ("stepbench.", "torch.amp.", "torch.distributed.", "torch.optim.")
_SYNCHRONIZERS = ("_cuda_synchronize", "_accelerator_synchronizeDevice")
"""Torch's `synchronize` functions call these, also where a script has imported one by name."""
_MOST_REPLAYS = 10_000
"""After so many in one step, a value is really read, since a loop may be waiting for it to change."""


def find_syncs(recorder: StepRecorder, steps: int, seconds: float) -> Generator[None, None, list[Sync]]:
    """Takes some steps in torch's debug mode, which warns of each operator that waits for the GPU."""
    counts, first = collections.Counter[Any](), recorder.count

    def count() -> None:
        if not (stack := Stack(sys._getframe(1))).has("stepbench.worker.tasks:"):  # That is our own work.
            counts[stack.innermost_line()] += 1

    def warned(message: object, *_: object, **__: object) -> None:
        if str(message).startswith("called a synchronizing"):  # It goes on with CUDA or HIP.
            count()

    def counted(wait: Callable[[], None]) -> None:
        count()
        wait()

    with warnings.catch_warnings(), _in_place_of_synchronize(counted):
        warnings.simplefilter("always")
        warnings.showwarning = warned
        torch.cuda.set_sync_debug_mode("warn")
        yield from recorder.time(steps, seconds)
        torch.cuda.set_sync_debug_mode("default")
    return [Sync(line, total / (recorder.count - first)) for line, total in counts.most_common()]


def without_syncs(device: torch.device, step: Callable[[], int]) -> ExitStack:
    """Until it is closed, a line that reads from the device gets its last value, and no copy is awaited."""
    last: dict[object, Any] = {}
    replays = collections.Counter[int]()

    def replaying(read: Run) -> Run:
        @functools.wraps(read)
        def replayed(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            caller = sys._getframe(1)
            # A whole number may be a size or an index, and a stale one would crash the step.
            is_replayable = tensor.is_floating_point() or tensor.dtype == torch.bool
            if tensor.device != device or not is_replayable or _is_in(caller, _NOT_THE_USERS):
                return read(tensor, *args, **kwargs)
            key = caller.f_code, caller.f_lasti, tensor.shape, tensor.dtype
            replays[step()] += 1
            if key not in last or replays[step()] > _MOST_REPLAYS:
                value = read(tensor, *args, **kwargs)
                if getattr(value, "requires_grad", False):  # The backward pass may need this very copy.
                    return value
                last[key] = value
            return last[key]

        return replayed

    def not_awaited(copy: Run) -> Run:
        @functools.wraps(copy)
        def started(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            if tensor.device.type == "cpu" and not any(isinstance(each, bool) for each in args):
                kwargs["non_blocking"] = True
            return copy(tensor, *args, **kwargs)

        return started

    changes = ExitStack()
    for names, wrap in ((_READS, replaying), (("to", "cuda"), not_awaited)):
        for name in names:
            changes.enter_context(patch.object(Tensor, name, wrap(getattr(Tensor, name))))
    changes.enter_context(_in_place_of_synchronize(lambda wait: None))
    return changes


def _in_place_of_synchronize(act: Callable[[Callable[[], None]], None]) -> ExitStack:
    """Hands each of the script's waits to `act`. Our clock needs its own, and so does torch's compiler."""

    def replacing(synchronize: Run) -> Run:
        def replaced(*args: Any) -> None:
            if _is_in(sys._getframe(2), ("stepbench.", "torch.")):
                synchronize(*args)
            else:
                act(functools.partial(synchronize, *args))

        return replaced

    changes = ExitStack()
    for name in _SYNCHRONIZERS:
        if hasattr(torch._C, name):
            changes.enter_context(patch.object(torch._C, name, replacing(getattr(torch._C, name))))
    return changes


def _is_in(frame: Any, modules: tuple[str, ...]) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(modules)
