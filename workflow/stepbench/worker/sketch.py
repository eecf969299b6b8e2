"""Folds each tensor into signed sums (CountSketch). Every element counts; distances and slopes are kept."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from stepbench.worker.protocol import BUCKETS

BINS = 64
_VALUES_PER_ROW = 4096
GROUP = 2**22
"""This many elements are folded at once, which bounds the memory."""
_OFFSETS = 65521


def drawn(count: int, seed: int) -> Tensor:
    """Gives random bytes from Python's generator, which unlike torch's is the same in every environment."""
    source, sizes = random.Random(seed), (min(GROUP, count - start) for start in range(0, count, GROUP))
    return torch.frombuffer(bytearray().join(map(source.randbytes, sizes)), dtype=torch.uint8)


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


def histogram(tensor: Tensor, by_place: bool = False) -> Tensor:
    """Counts a batch's values by hash, as [BINS]. Padding fills one bin; with `by_place`, only 0 does."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return torch.zeros(BINS, dtype=torch.long, device="cpu")
    values = tensor.detach().reshape(len(tensor), -1)[:, :_VALUES_PER_ROW].float().cpu().contiguous()
    hashed = values.view(torch.int32).long() * 2654435761 % 2**32
    if by_place:
        hashed = hashed * torch.arange(1, 2 * hashed.shape[1], 2, device="cpu") % 2**32
    return torch.bincount(hashed.flatten() // (2**32 // BINS), minlength=BINS)


class Signs:
    """Gives random signs that are the same on every device and rank."""

    def __init__(self, longest: int, device: torch.device) -> None:
        self._length = min(longest, GROUP)
        self._signs = (drawn(self._length + _OFFSETS, 0).to(device) & 1).float() * 2 - 1

    def take(self, count: int, key: int) -> Tensor:
        signs = self._signs[key * 7919 % _OFFSETS :][: self._length]
        return (signs if count <= len(signs) else signs.repeat(-(-count // len(signs))))[:count]


class _Piece(NamedTuple):
    tensor: int
    row: int
    start: int
    stop: int


class Sketcher:
    def __init__(self, named: Mapping[str, Tensor], device: torch.device) -> None:
        self.names: list[str] = []
        self._device, self._zeros = device, torch.zeros((), dtype=torch.float32, device=device)
        self._groups: list[list[_Piece]] = [[]]
        filled = total = 0
        for number, (name, tensor) in enumerate(named.items()):
            for label, first, end in _parts(name, tensor):
                for start in range(first, end, GROUP):
                    stop = min(end, start + GROUP)
                    size = _folds(stop - start) * BUCKETS
                    if filled + size > GROUP:
                        self._groups.append([])
                        filled = 0
                    self._groups[-1].append(_Piece(number, len(self.names), start, stop))
                    filled, total = filled + size, total + size
                self.names.append(label)
        self._signs = Signs(total, device)

    @torch.no_grad()
    def __call__(self, tensors: Sequence[Tensor | None]) -> Tensor:
        """Gives sketches as [names, BUCKETS], in float64 since an update is the difference of two."""
        sums = torch.zeros(len(self.names), BUCKETS, dtype=torch.float64, device=self._device)
        for number, group in enumerate(self._groups):
            flat = torch.cat([part for piece in group for part in self._padded(tensors[piece.tensor], piece)])
            signed = flat.float().mul_(self._signs.take(len(flat), number)).view(-1, BUCKETS).double()
            rows, folds = torch.tensor([(p.row, _folds(p.stop - p.start)) for p in group], device="cpu").T
            sums.index_add_(0, rows.repeat_interleave(folds).to(self._device), signed)
        return sums.cpu()

    def _padded(self, tensor: Tensor | None, piece: _Piece) -> Iterator[Tensor]:
        count = piece.stop - piece.start
        if tensor is None:
            yield self._zeros.expand(count)
        else:
            flat = (tensor.to_dense() if tensor.is_sparse else whole(tensor)).flatten()
            yield (flat if count == flat.numel() else flat[piece.start : piece.stop]).to(self._device)
        if count % BUCKETS:
            yield self._zeros.expand(-count % BUCKETS)


def _folds(count: int) -> int:
    return -(-count // BUCKETS)


def _parts(name: str, tensor: Tensor) -> Iterator[tuple[str, int, int]]:
    """Splits a fused QKV matrix in three, since the values' gradient would hide the other two."""
    if tensor.ndim == 2 and len(tensor) == 3 * (width := tensor.shape[1]):
        for n in range(3):
            yield f"{name}[{n * width}:{(n + 1) * width}] {width}x{width}", n * width**2, (n + 1) * width**2
    else:
        yield f"{name} {'x'.join(map(str, tensor.shape))}", 0, tensor.numel()
