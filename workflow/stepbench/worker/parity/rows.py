"""Identifies each row of a model's tensors, whatever tensor holds it and whichever rank.

Fusing, splitting, interleaving and sharding all move whole rows. So a parity pass draws its random numbers by
a row's key, and two models that are written differently get the same ones.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from stepbench.worker.protocol import Match, slots_of
from stepbench.worker.shards import Part, own_rows, part_of, put_own_rows

CHUNK = 2**22
"""About this many elements are worked on at once, which bounds the memory."""
_LONGEST_VECTOR, _FOLDED_WIDTH = 2**20, 4096
"""A longer vector, such as a flat buffer of all weights, is cut into rows of that width."""


class Rows(NamedTuple):
    """Describes the rows that this rank holds of one tensor."""

    keys: Tensor
    slots: Tensor
    """Gives the sketch that each row is added to."""
    part: Part


class Layout(NamedTuple):
    slots: list[str]
    """Names the sketches."""
    rows: list[Rows]


def as_rows(tensor: Tensor) -> Tensor:
    """Gives this rank's part as a matrix."""
    own = own_rows(tensor.to_dense() if tensor.is_sparse else tensor)
    if tensor.is_complex():
        return torch.view_as_real(own.resolve_conj()).reshape(len(own) if own.ndim else 1, -1)
    if _is_folded(tensor):
        return F.pad(own, (0, -len(own) % _FOLDED_WIDTH)).view(-1, _FOLDED_WIDTH)
    return own.reshape(len(own) if own.ndim else 1, tensor.shape[1:].numel())


def put_rows(target: Tensor, rows: Tensor) -> None:
    if target.is_complex():
        rows = torch.view_as_complex(rows.reshape(len(rows), -1, 2))
    values = rows.flatten()[: len(target)] if _is_folded(target) else rows
    put_own_rows(target, values.reshape((len(values), *target.shape[1:]) if target.ndim else ()))


def shape_of(tensor: Tensor) -> list[int]:
    """Gives the shape whose first axis counts the rows of all ranks."""
    if _is_folded(tensor):
        return [-(-len(tensor) // _FOLDED_WIDTH), _FOLDED_WIDTH]
    return list(tensor.shape)


def chunks(rows: Tensor) -> Iterator[slice]:
    count = max(1, CHUNK // max(1, rows.shape[1]))
    return (slice(start, start + count) for start in range(0, len(rows), count))


def mixed(numbers: Tensor) -> Tensor:
    """Hashes whole numbers. Their products wrap around, on every device alike."""
    numbers = (numbers + 0x1F83D9ABFB41BD6B) * 0x2545F4914F6CDD1D
    numbers = (numbers ^ (numbers >> 31)) * 0x5851F42D4C957F2D
    return numbers ^ (numbers >> 29)


def fingerprints(rows: Tensor) -> Tensor:
    """Hashes each row's values. Zeros at its end, as padding is, change nothing."""
    factors = mixed(torch.arange(rows.shape[1], device=rows.device)) | 1
    sums = [(rows[each].float().contiguous().view(torch.int32) * factors).sum(1) for each in chunks(rows)]
    return mixed(torch.cat(sums).cpu()) if sums else _count(0)


def by_name(named: Mapping[str, Tensor], match: Match | None = None) -> Layout:
    """Keys each row by its tensor's name and its number. Under a match, those are the other model's."""
    shapes = match.shapes if match else {name: shape_of(each) for name, each in named.items()}
    slots = {name: slots_of(name, shape) for name, shape in sorted(shapes.items())}
    labels = [label for each in slots.values() for label in each]
    numbers, found = {label: number for number, label in enumerate(labels)}, []
    for name, tensor in named.items():
        part, keys, places = part_of(tensor), [_count(0)], [_count(0)]
        runs = match.runs[name] if match else [(name, 0, (shapes[name] or [1])[0])]
        for other, rows in own_runs(runs, tensor):
            keys.append(zlib.crc32(other.encode()) * 2**16 + (counted := _count(rows.start, rows.stop)))
            places.append(numbers[slots[other][0]] + counted * len(slots[other]) // (shapes[other] or [1])[0])
        found.append(Rows(torch.cat(keys), torch.cat(places), part))
    return Layout(labels, found)


def by_content(named: Mapping[str, Tensor]) -> Layout:
    """Keys each row by the values that it starts with. A bias goes by its layer's matrix too."""
    layout, keys = by_name(named), dict[str, Tensor]()
    matrices: dict[tuple[str, int], list[str]] = {}
    for name, tensor in sorted(named.items(), key=lambda entry: -entry[1].ndim):
        rows, first = as_rows(tensor), part_of(tensor).first_row
        own, places = fingerprints(rows), _count(first, first + len(rows))
        alike = matrices.setdefault((name.rpartition(".")[0], (shape_of(tensor) or [1])[0]), [])
        if tensor.ndim == 1 and len(alike) == 1:
            keys[name] = mixed(own + keys[alike[0]])
        else:  # A row of one value, such as zeros, is like every other.
            keys[name] = torch.where((rows.amin(1) == rows.amax(1)).cpu(), mixed(own + places), own)
        alike += [name] * (tensor.ndim > 1)
    return Layout(layout.slots, [each._replace(keys=keys[name]) for name, each in zip(named, layout.rows)])


def own_runs(runs: Sequence[Sequence[Any]], tensor: Tensor) -> Iterator[tuple[str, range]]:
    """Cuts a tensor's runs of rows, each a name with a first row and a count, to those of this rank."""
    part, total, passed = part_of(tensor), (shape_of(tensor) or [1])[0], 0
    last = min(total, part.first_row + -(-total // part.shards))
    for other, first, count in runs:
        start, stop = max(passed, part.first_row), min(passed + count, last)
        if start < stop:
            yield other, range(first + start - passed, first + stop - passed)
        passed += count


def _count(*bounds: int) -> Tensor:
    return torch.arange(*bounds, dtype=torch.long, device="cpu")


def _is_folded(tensor: Tensor) -> bool:
    is_plain = not (hasattr(tensor, "placements") or tensor.is_complex())
    return tensor.ndim == 1 and len(tensor) > _LONGEST_VECTOR and is_plain
