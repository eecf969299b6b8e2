"""Builds a point's workload on fake tensors, as its first rank, and takes two steps."""

import gc
import itertools
import os
import pkgutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch._subclasses import fake_tensor
from torch.distributed import device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from stepbench import switches
from stepbench.errors import Unsupported
from stepbench.rank.rehearsal import gpu
from stepbench.rank.rehearsal.memory_tracker import MemoryTracker, Placing
from stepbench.records.rehearsal import Rehearsal, RehearsalRequest
from stepbench.settings.spec import of_point
from stepbench.training.trainer import Trainer
from stepbench.training.workload import Workload
from stepbench.worker.context import Context
from stepbench.workloads.own import OwnWorkload

MOST_MICRO_BATCHES = 3
"""A rehearsal takes no more micro-batches, since further ones take the same memory."""
_NEEDS_VALUES = (
    fake_tensor.DataDependentOutputException,
    fake_tensor.DynamicOutputShapeException,
    fake_tensor.UnsupportedOperatorException,
    fake_tensor.UnsupportedFakeTensorException,
)
_SAYS_SO = ("not supported for tensor subclasses", "data pointer", "meta tensor")


class _FirstRank:
    """Stands in for as much of an Accelerator as a trainer uses. Of DDP it has only the gradient buckets."""

    process_index = 0

    def __init__(self, device: torch.device, ranks: int) -> None:
        self.device, self.num_processes = device, ranks

    def prepare_model(self, model: nn.Module) -> nn.Module:
        trained = (each for each in model.parameters() if each.requires_grad and self.num_processes > 1)
        self._buckets = [torch.empty_like(each) for each in trained]
        return model

    def no_sync(self, model: nn.Module) -> AbstractContextManager[None]:
        return nullcontext()

    def backward(self, loss: Tensor) -> None:
        loss.backward()


def rehearse(request: RehearsalRequest) -> Rehearsal:
    """Rehearses one point. It changes the process for good, unless the workload is built in."""
    own, device = None, torch.device("cuda:0" if request.on_gpu and request.fakes_cuda else "cpu")
    tracker = MemoryTracker(device.type)
    try:
        with ExitStack() as patches, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            patches.enter_context(patch.dict(os.environ, request.point.env))
            # Torch is patched before a user's file can import any of it by name.
            _stand_in(request, device, patches)
            own = OwnWorkload.of(request.point, Path(request.folder))
            task = own.load() if own else pkgutil.resolve_name(request.point.task)
            return _measured(request, task, device, tracker, patches)
    except Unsupported as error:
        return Rehearsal("unsupported", str(error))
    except SystemExit as error:
        return Rehearsal("crashed", f"it exits with: {error}"[:500])
    except Exception as error:
        text = (
            (own.explain(error) if own else f"{type(error).__name__}: {error}").strip().splitlines()[0][:500]
        )
        if isinstance(error, _NEEDS_VALUES) or any(words in str(error) for words in _SAYS_SO):
            return Rehearsal("unknown", f"it needs the values of a tensor, which a rehearsal lacks: {text}")
        if tracker.made_up:
            return Rehearsal(
                "unknown", f"it failed after {tracker.made_up} was given a made-up value: {text}"
            )
        return Rehearsal("crashed", text)


def _stand_in(request: RehearsalRequest, device: torch.device, patches: ExitStack) -> None:
    patches.enter_context(torch.compiler.set_stance("force_eager"))
    patches.enter_context(patch.object(F, "ctc_loss", _ctc_loss))
    patches.enter_context(patch.object(nn.Module, "to", _moved))
    patches.enter_context(
        patch.object(device_mesh, "init_device_mesh", _with_values(device_mesh.init_device_mesh))
    )
    if request.on_gpu:
        gpu.stand_in(patches, device, request.has_flash)


def _measured(
    request: RehearsalRequest, task: Any, device: torch.device, tracker: MemoryTracker, patches: ExitStack
) -> Rehearsal:
    settings, ranks = of_point(task.Settings, request.point).settings, request.point.ranks
    context = Context(0, ranks, device, Path(request.features) if request.features else None)
    if ranks > 1:
        dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=ranks)
        patches.callback(dist.destroy_process_group)
    # A workload may load and prepare its data as it starts, and that needs values.
    is_real = device.type == "cpu" and issubclass(task, Workload)
    with Placing(tracker, device) if request.on_gpu else nullcontext():
        made = task(settings, context) if is_real else None
    # Its fallback for an operator without a fake form would make real tensors of the same size.
    patches.enter_context(
        fake_tensor.FakeTensorMode(allow_fallback_kernels=False, allow_non_fake_inputs=True)
    )
    patches.enter_context(tracker.following())
    made = made or task(settings, context)
    step = _training(made, device, ranks) if isinstance(made, Workload) else made.step
    gc.collect()
    tracker.peak, tracker.reads = tracker.held, []
    for _ in range(2):  # the first makes the optimiser's state
        step()
    base = 0 if request.on_gpu else psutil.Process().memory_info().rss
    doubt = f"{tracker.made_up} was given a made-up value; if a shape follows from it, the peak is too low"
    return Rehearsal(
        "ok",
        doubt if tracker.made_up else "",
        (base + tracker.peak) / 2**20,
        (base + tracker.held) / 2**20,
        tracker.reads,
    )


def _training(workload: Any, device: torch.device, ranks: int) -> Any:
    """Builds the training step. Batches are real until they reach it, so that `work` can count them."""
    with _disable_current_modes():
        batches = list(itertools.islice(workload.largest_batches() or (), MOST_MICRO_BATCHES))
    model, workload.work = workload.model, _with_values(workload.work)
    if batches:  # otherwise the trainer names the mistake
        workload.batches = lambda: itertools.cycle(batches)
    if device.type != "cpu":  # FSDP could not move a fake one
        workload.model = lambda: model().to(device)
    trainer: Any = Trainer(workload, _FirstRank(device, ranks), compile=False)
    trainer._on_device = lambda batch: tree_map_only(
        Tensor, lambda each: torch.empty(each.shape, dtype=each.dtype, device=device), dict(batch)
    )

    def step() -> None:
        with switches.refusals_as_unsupported(trainer.setup):
            taken = trainer.accumulate(min(trainer.settings.accumulation, MOST_MICRO_BATCHES))
            if ranks > 1 and trainer.settings.sharding in ("none", None):
                for name in _without_gradient(trainer.model):
                    raise RuntimeError(
                        f"{name} gets no gradient, so ranks cannot average them; remove or freeze it"
                    )
            trainer.update(taken)

    return step


def _with_values(function: Callable[..., Any]) -> Callable[..., Any]:
    def called(*args: Any, **kwargs: Any) -> Any:
        with _disable_current_modes():
            return function(*args, **kwargs)

    return called


def _without_gradient(model: nn.Module) -> Iterator[str]:
    return (name for name, each in model.named_parameters() if each.requires_grad and each.grad is None)


def _ctc_loss(log_probs: Tensor, targets: Tensor, *_: Any, reduction: str = "mean", **__: Any) -> Tensor:
    """Stands in for CTC loss, which has no fake form. Like it, this keeps its input for the backward pass."""
    losses = log_probs.float().square().sum((0, -1)) + targets.sum()
    return losses if reduction == "none" else losses.sum()


def _moved(model: nn.Module, *args: Any, **kwargs: Any) -> nn.Module:
    """Stands in for `Module.to`. A fake parameter cannot be given other data, so each is replaced."""
    made: dict[Tensor, Tensor] = {}
    for layer in model.modules():
        tables: tuple[dict[str, Any], ...] = layer._parameters, layer._buffers
        for table, name, old in [
            (t, name, old) for t in tables for name, old in t.items() if old is not None
        ]:
            if old not in made:
                fitting = {
                    key: each for key, each in kwargs.items() if key != "memory_format" or old.ndim > 3
                }
                new = old.detach().to(*args, **fitting)
                new = new if old.is_floating_point() else new.to(old.dtype)
                made[old] = nn.Parameter(new, old.requires_grad) if table is layer._parameters else new
            table[name] = made[old]
    return model
