"""The parity pass: one step from fixed weights and data, without dropout, and a sketch of what it did."""

import heapq
import itertools
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.records.probe import BUCKETS, Probe
from stepbench.training import switches
from stepbench.training.dropout import Dropout
from stepbench.training.schedules import Schedule
from stepbench.training.trainer import Trainer, seed_all
from stepbench.training.workload import Batch

GAIN = 1.0
"""The least that a layer's output should have of its input's spread."""
CANDIDATES = 32
TRIES = 40
"""For a loss scale to fall far enough."""


def take(trainer: Trainer) -> Probe:
    settings = trainer.settings
    named = {name: each for name, each in trainer.model.named_parameters() if each.requires_grad}
    _perturb(trainer.model)
    before = _sketches(dict(named))
    trainer.batches = itertools.cycle(_most_padded(trainer))
    # A warm-up's first rate would be lost in the rounding of the weights.
    trainer.schedule = Schedule(
        settings.model_copy(update={"lr_schedule": "none"}), trainer.optimizer, trainer.device
    )
    with _without_randomness(bool(settings.compile)), switches.refusals_as_unsupported(settings):
        for _ in range(TRIES):
            seed_all(settings.seed, trainer.accelerator.process_index + 1)
            step = trainer.accumulate(settings.accumulation)
            found = {
                name: torch.zeros_like(each) if each.grad is None else each.grad
                for name, each in named.items()
            }
            gradients = _sketches(found) / trainer.loss_scale.scaler.get_scale()
            if trainer.is_settled(trainer.update(step)):
                break
    assert step.loss is not None
    return Probe(
        np.array(step.loss.item()),
        np.array([f"{name} {'x'.join(map(str, each.shape))}" for name, each in _parts(dict(named))]),
        gradients.astype(np.float32),
        (_sketches(dict(named)) - before).astype(np.float32),
    )


def _most_padded(trainer: Trainer) -> list[Batch]:
    """One step's micro-batches, from among the first few. Without padding, a dropped mask would not show."""

    def real_share(batch: Batch) -> float:
        work = trainer.workload.work(batch)
        return min(
            (work[unit] / work[f"padded_{unit}"] for unit in work if work.get(f"padded_{unit}")), default=1
        )

    count = trainer.settings.accumulation
    return heapq.nsmallest(count, itertools.islice(trainer.batches, max(count, CANDIDATES)), key=real_share)


@torch.no_grad()
def _perturb(model: nn.Module) -> None:
    """A layer that starts at zero hides all behind it, and small weights make every attention uniform."""
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad or not parameter.numel():
            continue
        if parameter.ndim > 1:
            missing = GAIN**2 / parameter[0].numel() - float(parameter.float().square().mean())
        else:
            missing = 0 if parameter.any() else 0.02**2
        if missing > 0:
            noise = _random(name).standard_normal(tuple(parameter.shape), np.float32)
            parameter.add_(torch.from_numpy(noise).to(parameter.device), alpha=missing**0.5)


@torch.no_grad()
def _sketches(tensors: dict[str, Tensor]) -> Any:
    """[tensors, BUCKETS]. Every element counts, and a tensor that fits is kept whole."""
    rows = []
    for name, tensor in _parts(tensors):
        flat = tensor.flatten()
        bits = np.unpackbits(np.frombuffer(_random(name).bytes(len(flat) // 8 + 1), np.uint8))[: len(flat)]
        signed = torch.where(torch.from_numpy(bits).to(flat.device).bool(), flat, -flat)
        rows.append(
            F.pad(signed, (0, -len(flat) % BUCKETS)).view(-1, BUCKETS).sum(0, dtype=torch.float64).cpu()
        )
    return torch.stack(rows).numpy()


def _parts(tensors: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """In one matrix for queries, keys and values, the values' gradient would hide the other two."""
    for name in sorted(tensors):
        tensor = tensors[name].to_dense()
        if tensor.ndim == 2 and len(tensor) == 3 * (width := tensor.shape[1]):
            yield from (
                (f"{name}[{n * width}:{(n + 1) * width}]", part) for n, part in enumerate(tensor.chunk(3))
            )
        else:
            yield name, tensor


def _random(name: str) -> np.random.Generator:
    """The same on every device and rank."""
    return np.random.default_rng(zlib.crc32(name.encode()))


@contextmanager
def _without_randomness(compiled: bool) -> Iterator[None]:
    """Each kernel draws its dropout mask in its own way, so no seed would make two of them agree."""
    attention = F.scaled_dot_product_attention

    def kept(input: Tensor, *_: object, **__: object) -> Tensor:
        return input

    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        return attention(query, key, value, attn_mask, 0.0, *more, **named)

    if compiled:
        from torch._inductor import config

        config.fallback_random = True
    dropouts = dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"), kept)
    with (
        patch.multiple(F, scaled_dot_product_attention=attend, **dropouts),  # type: ignore[call-overload]
        patch.object(Dropout, "forward", lambda _, input: input),
    ):
        yield
