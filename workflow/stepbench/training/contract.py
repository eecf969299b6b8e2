"""Calls a workload's methods, and names the file and line of one that returns the wrong thing."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from stepbench.errors import InputError
from stepbench.training.workload import Batch, Workload


def model(workload: Workload) -> nn.Module:
    made: object = workload.model()
    if not isinstance(made, nn.Module):
        raise _mistake(workload.model, f"should return a torch.nn.Module, not {_kind(made)}")
    if not any(parameter.requires_grad for parameter in made.parameters()):
        raise _mistake(workload.model, "returns a model without trainable parameters")
    return made


def batches(workload: Workload, given: Any) -> Iterator[Batch]:
    """Checks and yields each batch of `given`, which is what `batches()` returned."""
    if given is None or isinstance(given, Mapping):
        raise _mistake(workload.batches, "should yield one batch after another")
    count = 0
    for batch in given:
        if not isinstance(batch, Mapping):
            raise _mistake(workload.batches, f"should yield dicts of tensors, not {_kind(batch)}")
        count += 1
        yield batch
    raise _mistake(workload.batches, f"ended after {count} batches; put its loop inside `while True:`")


def work(workload: Workload, batch: Batch) -> dict[str, float]:
    given: object = workload.work(batch)
    if not isinstance(given, Mapping):
        raise _mistake(workload.work, f"should return a dict of numbers, not {_kind(given)}")
    counted = {unit: float(amount) for unit, amount in given.items()}
    if "samples" in counted:
        return counted
    size = workload.settings.batch
    shapes = [value.shape for value in batch.values() if isinstance(value, Tensor) and value.ndim]
    if shapes and not any(size == shape[0] for shape in shapes):
        raise _mistake(
            workload.batches,
            f"yields a tensor of shape {list(shapes[0])} where `batch` is {size}, so samples would be "
            "miscounted; use self.settings.batch and drop a short last batch, or give `samples` in work()",
        )
    return {"samples": size} | counted


def loss(workload: Workload, model: nn.Module, batch: Batch) -> Tensor:
    value: object = workload.loss(model, batch)
    if not isinstance(value, Tensor) or value.numel() != 1:
        raise _mistake(workload.loss, f"should return one number as a tensor, not {_kind(value)}")
    if not value.requires_grad:
        raise _mistake(workload.loss, "returns a loss that does not depend on the model's parameters")
    return value.reshape(()) if value.ndim else value


def evidence(workload: Workload, model: nn.Module, batch: Batch) -> dict[str, tuple[bool | None, str]]:
    given = workload.evidence(model, batch)
    if not isinstance(given, dict) or not all(isinstance(e, tuple) and len(e) == 2 for e in given.values()):
        raise _mistake(workload.evidence, "should return {switch: (whether it acted, what was seen)}")
    return given


def _kind(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a tensor of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _mistake(method: Callable[..., object], what: str) -> InputError:
    code = method.__code__
    return InputError(f"{Path(code.co_filename).name}:{code.co_firstlineno}: {method.__name__}() {what}")
