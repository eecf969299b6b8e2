"""Hands one model's initial weights to another that is written differently, through files."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from stepbench.worker import ranks
from stepbench.worker.parity.rows import as_rows, own_runs, put_rows
from stepbench.worker.protocol import Match
from stepbench.worker.shards import part_of

Kept = dict[str, tuple[int, Tensor]]
"""Gives the number of each tensor's first row here, and its rows."""


def copied(named: Mapping[str, Tensor]) -> Kept:
    """Copies this rank's rows. Of a tensor that all ranks hold, only the first copies it."""
    is_first = not ranks.are_joined() or torch.distributed.get_rank() == 0
    return {
        name: (part_of(tensor).first_row, as_rows(tensor).to("cpu", copy=True))
        for name, tensor in named.items()
        if is_first or part_of(tensor).shards > 1
    }


def save(kept: Kept, path: str) -> None:
    with open(path, "wb") as file:
        torch.save(kept, file)


@torch.no_grad()
def load(named: Mapping[str, Tensor], match: Match) -> None:
    files = [torch.load(path, mmap=True, weights_only=True) for path in match.weights]
    for name, tensor in named.items():
        rows, filled = as_rows(tensor).clone(), 0
        for other, wanted in own_runs(match.runs[name], tensor):
            for first, saved in (file[other] for file in files if other in file):
                start, stop = max(first, wanted.start), min(first + len(saved), wanted.stop)
                if start < stop:
                    place = filled + start - wanted.start
                    rows[place : place + stop - start] = saved[start - first : stop - first]
            filled += len(wanted)
        put_rows(tensor, rows)
