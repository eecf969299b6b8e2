"""Which rows each rank reads."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepbench.worker.context import Context


def micro_batches(rows: int, batch: int, seed: int, context: Context) -> Iterator[NDArray[np.int64]]:
    """Yields row indices for this rank, without end.

    All ranks cut their micro-batches from one shuffled stream. A step therefore holds the same rows however
    it is divided among ranks and micro-batches.
    """
    for number in itertools.count(context.rank, context.world_size):
        start, indices = number * batch, list[int]()
        while len(indices) < batch:
            epoch, first = divmod(start + len(indices), rows)
            stride, offset = _shuffle(rows, seed, epoch)
            stop = min(rows, first + batch - len(indices))
            indices += [(stride * position + offset) % rows for position in range(first, stop)]
        yield np.array(indices)


def _shuffle(rows: int, seed: int, epoch: int) -> tuple[int, int]:
    """Picks an affine permutation, (stride x position + offset) mod rows, which needs no memory."""
    random = np.random.default_rng([seed % 2**64, epoch])
    # Near the golden ratio, any run of positions spreads evenly over the rows.
    stride = int(rows * random.uniform(0.61, 0.63))
    while math.gcd(stride, rows) != 1:
        stride += 1
    return stride, int(random.integers(rows))
