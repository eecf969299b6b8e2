"""Folds each tensor into signed sums (CountSketch). Every element counts; distances and slopes are kept."""

from __future__ import annotations

import functools
import random

import torch
import torch.nn.functional as F
from torch import Tensor

from stepbench.worker.parity.rows import Layout, as_rows, chunks, mixed
from stepbench.worker.protocol import BUCKETS

BINS = 64
_VALUES_PER_ROW = 4096
_OFFSETS = 262139
"""A row's random numbers start at one of so many places in a table."""


def signs(keys: Tensor, width: int, device: torch.device, salt: int = 0) -> Tensor:
    """Gives each row's random signs, which depend only on its key and on `salt`."""
    return _windows(_signs(_table_length(width), device), keys + salt * 2**48, width)


def normal_noise(keys: Tensor, width: int) -> Tensor:
    return _windows(_normal(_table_length(width)), keys, width)


def histogram(tensor: Tensor, by_place: bool = False) -> Tensor:
    """Counts a batch's values by hash, as [BINS]. Padding fills one bin; with `by_place`, only 0 does."""
    if tensor.layout != torch.strided or tensor.is_nested:
        return torch.zeros(BINS, dtype=torch.long, device="cpu")
    values = tensor.detach().reshape(len(tensor), -1)[:, :_VALUES_PER_ROW].float().cpu().contiguous()
    hashed = values.view(torch.int32).long() * 2654435761 % 2**32
    if by_place:
        hashed = hashed * torch.arange(1, 2 * hashed.shape[1], 2, device="cpu") % 2**32
    return torch.bincount(hashed.flatten() // (2**32 // BINS), minlength=BINS)


class Sketcher:
    """Knows where each row of some tensors is added, and with which signs."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._places: dict[tuple[int, torch.device], tuple[Tensor, Tensor]] = {}

    def new_sums(self) -> Sums:
        return Sums(self)

    @torch.no_grad()
    def add(self, sums: Tensor, number: int, rows: Tensor, factor: float) -> None:
        columns = rows.shape[1]
        # A narrow row fills only some of the buckets, and its key picks which.
        width = min(BUCKETS, 1 << (columns - 1).bit_length())
        if (number, rows.device) not in self._places:
            keys, slots, _ = self.layout.rows[number]
            targets = slots * (BUCKETS // width) + keys % (BUCKETS // width)
            self._places[number, rows.device] = _offsets(keys).to(rows.device), targets.to(rows.device)
        offsets, targets = self._places[number, rows.device]
        table = _signs(_table_length(columns), rows.device).unfold(0, columns, 1)
        for each in chunks(rows):
            signed = table.index_select(0, offsets[each]).mul_(rows[each])
            if columns % width:
                signed = F.pad(signed, (0, -columns % width))
            folded = signed.view(len(signed), -1, width).sum(1, dtype=torch.float64)
            sums.view(-1, width).index_add_(0, targets[each], folded, alpha=factor)


class Sums:
    """Adds up sketches, in float64 since an update is the difference of two."""

    def __init__(self, sketcher: Sketcher) -> None:
        self._sketcher, self._by_device = sketcher, dict[torch.device, Tensor]()

    def add(self, number: int, tensor: Tensor | None, factor: float = 1) -> None:
        """Adds a tensor that is laid out like the layout's tensor of that number."""
        if tensor is not None:
            rows = as_rows(tensor)
            if rows.device not in self._by_device:
                self._by_device[rows.device] = self._zeros(rows.device)
            self._sketcher.add(self._by_device[rows.device], number, rows, factor)

    def total(self) -> Tensor:
        """Gives this rank's sums as [slots, BUCKETS]."""
        return sum((each.cpu() for each in self._by_device.values()), self._zeros(torch.device("cpu")))

    def _zeros(self, device: torch.device) -> Tensor:
        return torch.zeros(len(self._sketcher.layout.slots), BUCKETS, dtype=torch.float64, device=device)


def _offsets(keys: Tensor) -> Tensor:
    return mixed(keys) % _OFFSETS


def _windows(table: Tensor, keys: Tensor, width: int) -> Tensor:
    return table.unfold(0, width, 1).index_select(0, _offsets(keys).to(table.device))


def _table_length(width: int) -> int:
    return _OFFSETS + max(2**16, 1 << (width - 1).bit_length())


def _drawn(count: int, seed: int) -> Tensor:
    """Gives random bytes from Python's generator, which unlike torch's is the same in every environment."""
    source = random.Random(seed)
    blocks = (source.randbytes(2**16) for _ in range(0, count, 2**16))
    return torch.frombuffer(bytearray().join(blocks), dtype=torch.uint8)[:count]


@functools.cache
def _signs(length: int, device: torch.device) -> Tensor:
    return (_drawn(length, 0).to(device) & 1).float() * 2 - 1


@functools.cache
def _normal(length: int) -> Tensor:
    even = _drawn(2 * length, 1).view(torch.int16).float()
    return even.add_(0.5).div_(2**15).erfinv_().mul_(2**0.5)
