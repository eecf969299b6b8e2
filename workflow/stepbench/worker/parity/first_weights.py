"""Hands one model's initial weights to another that is written differently, through files."""

from __future__ import annotations

import glob
from collections.abc import Mapping

import torch
from torch import Tensor

from stepbench.worker.parity.rows import as_rows, own_runs, put_rows
from stepbench.worker.protocol import WEIGHTS_SUFFIX, Match, rank_file
from stepbench.worker.shards import part_of


def save(named: Mapping[str, Tensor], path: str, rank: int) -> None:
    """Saves this rank's rows. Of a tensor that all ranks hold, only the first saves it."""
    kept = {}
    for name, tensor in named.items():
        part, rows = part_of(tensor), as_rows(tensor)
        if part.shards > 1 or not rank:
            kept[name] = part.first_row, rows.to("cpu", copy=True)
    with open(path, "wb") as file:
        torch.save(kept, file)


@torch.no_grad()
def load(named: Mapping[str, Tensor], match: Match) -> None:
    paths = glob.glob(rank_file(glob.escape(match.weights), "*", WEIGHTS_SUFFIX))
    files = [torch.load(path, mmap=True, weights_only=True) for path in paths]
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
