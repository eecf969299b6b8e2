"""Reads and writes tensors that may be sharded over the ranks."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Part(NamedTuple):
    """Says which rows of a tensor this rank holds."""

    first_row: int = 0
    shards: int = 1


def whole(tensor: Tensor) -> Tensor:
    """Gives the full tensor. If it is sharded, every rank must ask for it."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def local(tensor: Tensor) -> Tensor:
    """Gives this rank's part of a sharded tensor, and any other tensor as it is."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def put(target: Tensor, values: Tensor) -> None:
    """Copies `values` into a tensor that may be sharded. They are whole, and the same on every rank."""
    if hasattr(target, "placements"):  # sharded
        mesh, placements = target.device_mesh, target.placements  # type: ignore[attr-defined]
        copies = torch.distributed.tensor.DTensor.from_local(values, mesh, run_check=False)
        values = copies.redistribute(mesh, placements)
    target.detach().copy_(values)


def part_of(tensor: Any) -> Part:
    if (axis := _axis_that_cuts_its_rows(tensor)) is None:
        return Part()
    shards, place = tensor.device_mesh.size(axis), tensor.device_mesh.get_coordinate()[axis]
    return Part(place * -(-len(tensor) // shards), shards)


def own_rows(tensor: Tensor) -> Tensor:
    """Gives the rows that `part_of` names. A tensor that is cut in another way than FSDP2's is gathered."""
    tensor = tensor.detach()
    return whole(tensor) if _axis_that_cuts_its_rows(tensor) is None else local(tensor)


def put_own_rows(target: Tensor, values: Tensor) -> None:
    if _axis_that_cuts_its_rows(target) is None:
        put(target, values.to(target.device))
    else:
        local(target.detach()).copy_(values)


def _axis_that_cuts_its_rows(tensor: Any) -> int | None:
    """Gives the axis of its device mesh, if only one cuts the tensor, and that along its rows."""
    cuts = [
        (axis, how) for axis, how in enumerate(getattr(tensor, "placements", ())) if not how.is_replicate()
    ]
    if len(cuts) == 1 and type(cuts[0][1]).__name__ == "Shard" and cuts[0][1].dim == 0:
        return cuts[0][0]
    return None
