"""Applies switches to a script from outside. Where the script has chosen for itself, its choice stays."""

from __future__ import annotations

import inspect
import re
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, IterableDataset

from stepbench.worker import attention, tf32
from stepbench.worker.attach.batches import unwrapped
from stepbench.worker.attach.imports import Run, replace
from stepbench.worker.attach.watcher import Watcher
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.compiling import compile_blocks
from stepbench.worker.protocol import Unsupported, WorkerRequest

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_FUSABLE = ("Adam", "AdamW", "SGD", "Adagrad")
_OF_WORKERS = ("prefetch_factor", "persistent_workers", "multiprocessing_context", "timeout")


class SwitchInjector:
    def __init__(self, orders: WorkerRequest, watcher: Watcher, line: LauncherChannel) -> None:
        self._orders, self._watcher, self._line = orders, watcher, line
        self._compiled: dict[int, tuple[weakref.ref[nn.Module], Run | None]] = {}
        if orders.attention != "auto":
            attention.select(orders.attention)
        if orders.precision:
            tf32.allow(torch, orders.precision)
        for name in _FUSABLE if orders.fused_optimizer else ():
            replace(getattr(torch.optim, name), "__init__")(self._fused)
        if orders.loader_workers is not None:
            replace(DataLoader, "__init__")(self._with_workers)
        watcher.wrappers += [self._compiling] * bool(orders.compile)
        watcher.wrappers += [self._autocasting] * (orders.precision in _HALVES)
        if orders.attention != "auto" or orders.precision or orders.fused_optimizer or orders.compile:
            watcher.on_error = self.fail

    def check(self) -> None:
        """After the first step."""
        precision, first = self._orders.precision, self._watcher.tally.taken[0]
        if precision == "tf32" and self._watcher.tally.device.type == "cpu":
            raise Unsupported("precision: tf32 is a mode of GPUs; a CPU would compute in fp32")
        if precision == "fp16" and first.skipped is None:
            raise Unsupported("precision: fp16 needs a GradScaler, which only the script can place; try bf16")

    def fail(self, error: Exception) -> None:
        if self._orders.attention != "auto" and re.search(
            "No available kernel|No viable backend", str(error)
        ):
            error = Unsupported(f"attention: {self._orders.attention} cannot take this model's inputs here")
        self._line.fail_with(error)

    def _fused(self, init: Run) -> Run:
        def fused_init(optimizer: object, *args: Any, **kwargs: Any) -> None:
            try:
                init(optimizer, *args, **{**kwargs, "foreach": None, "fused": True})
            except (RuntimeError, TypeError) as error:
                self._line.fail("unsupported", f"fused_optimizer: {error}")

        return fused_init

    def _with_workers(self, init: Run) -> Run:
        count = self._orders.loader_workers

        def init_with_workers(*args: Any, **kwargs: Any) -> None:
            call = inspect.signature(init).bind(*args, **kwargs)
            given = call.arguments
            if isinstance(given["dataset"], IterableDataset) and given.get("num_workers", 0) != count:
                why = "its dataset is iterable, and each worker might yield the same samples"
                self._line.fail("unsupported", f"loader_workers: {why}")
            given["num_workers"] = count
            for name in () if count else _OF_WORKERS:
                given.pop(name, None)
            init(*call.args, **call.kwargs)

        return init_with_workers

    def _compiling(self, model: object, run: Run) -> Run:
        """Evaluation stays as it is, since it would be compiled again in the middle of the window."""
        if not (isinstance(model, nn.Module) and torch.is_grad_enabled()):
            return run
        if id(model) not in self._compiled or self._compiled[id(model)][0]() is not model:
            self._compiled[id(model)] = weakref.ref(model), self._compile(model)
        return run if (compiled := self._compiled[id(model)][1]) is None else compiled

    def _compile(self, model: nn.Module) -> Run | None:
        self._watcher.compiles()
        layers = (model, *model.children())
        if any(hasattr(each, "_orig_mod") or each._compiled_call_impl for each in layers):
            return None
        if (mode := self._orders.compile) == "blocks":
            compile_blocks(unwrapped(model), shapes_vary=False)
            return None
        return torch.compile(model, mode=mode if isinstance(mode, str) else None)

    def _autocasting(self, callee: object, run: Run) -> Run:
        """The outputs go back in fp32, which is what the rest of the script expects."""
        half = _HALVES[self._orders.precision or ""]
        weight = next(callee.parameters()) if isinstance(callee, nn.Module) else None
        on_gpu = torch.cuda.is_initialized() if weight is None else weight.is_cuda
        if (torch.is_autocast_enabled() if on_gpu else autocasts_on_the_cpu()) or getattr(
            weight, "dtype", None
        ) in _HALVES.values():
            return run

        def in_half(*args: Any, **kwargs: Any) -> Any:
            with torch.autocast("cuda" if on_gpu else "cpu", half):
                output = run(*args, **kwargs)
            return tree_map_only(Tensor, lambda each: each.float() if each.dtype == half else each, output)

        return in_half


def autocasts_on_the_cpu() -> bool:
    if hasattr(torch, "get_autocast_dtype"):
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()  # before torch 2.4
