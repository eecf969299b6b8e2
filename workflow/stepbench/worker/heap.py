"""Varies where a run's data lies in memory."""

from __future__ import annotations

import ctypes
import random


def shuffle_the_heap() -> None:
    """Takes about 1 MiB from the C heap for good, in pieces of random sizes.

    A forked rank inherits its heap, and a script allocates alike in each launch. Without this, what a point's
    places in memory cost would be the same in each of its runs, and would pass for a difference in speed.
    """
    chance, malloc = random.SystemRandom(), ctypes.CDLL(None).malloc
    for _ in range(64):
        malloc(ctypes.c_size_t(int(2 ** chance.uniform(4, 17))))
