"""Checks every element of a rank's results against a wider product of the operands of all ranks."""

import math
from collections.abc import Iterator

import torch
import torch.distributed as dist
from torch import Tensor

from stepbench.records import Parity
from stepbench.workloads.tp_overlap.schedules import Problem

# An element may be off by this share of its own size plus the typical size, since sums cancel.
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}


def check(p: Problem) -> Parity:
    """Compares this rank's results with the reference. All ranks must call it together."""
    with_tf32, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, False
    errors = {name: _error(found, expected) for name, found, expected in _references(p)}
    torch.backends.cuda.matmul.allow_tf32 = with_tf32
    worst = max(errors, key=errors.__getitem__)
    tolerance = TOLERANCES[p.settings.precision]
    size = f"off by {errors[worst]:.2g}" if math.isfinite(errors[worst]) else "not finite"
    detail = f"the worst element of rank {p.link.rank}'s {worst} is {size}; the tolerance is {tolerance:g}"
    return Parity("pass" if errors[worst] <= tolerance else "fail", detail, dict(errors), worst)


def _references(p: Problem) -> Iterator[tuple[str, Tensor, Tensor]]:
    wide = torch.float64 if p.x.dtype == torch.float32 else torch.float32
    gathers, rank = p.settings.collective == "all_gather", p.link.rank

    def of_each_rank(mine: Tensor) -> Iterator[Tensor]:
        # One at a time, and by another route than the one under test.
        for source in range(p.link.ranks):
            theirs = mine.clone()
            dist.broadcast(theirs, source)
            yield theirs.to(wide)

    if p.sent is not None and p.received is not None:
        yield "product", p.out, p.x.to(wide) @ p.weight.to(wide).T
        parts = torch.stack([sent if gathers else sent[rank].clone() for sent in of_each_rank(p.sent)])
        yield "collective", p.received, parts if gathers else parts.sum(0)
    elif gathers:
        yield "product", p.out, torch.cat(list(of_each_rank(p.x))) @ p.weight.to(wide).T
    else:
        total = torch.zeros_like(p.out, dtype=wide)
        for x, weight in zip(of_each_rank(p.x), of_each_rank(p.weight), strict=True):
            total.addmm_(p.by_rank(x)[rank], weight.T)
        yield "product", p.out, total


def _error(found: Tensor, expected: Tensor) -> float:
    scale = expected.abs() + expected.square().mean().sqrt()
    return (found - expected).abs_().div_(scale).nan_to_num_(math.inf, math.inf).max().item()
