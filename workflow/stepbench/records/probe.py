"""What a parity pass leaves: a sketch of one step."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

BUCKETS = 2048
"""Each tensor is folded, with random signs, into this many sums. That keeps distances within about 2%."""


class Probe(NamedTuple):
    loss: NDArray[Any]
    names: NDArray[Any]
    """Each with its shape, as in `up.weight 512x128`."""
    gradients: NDArray[Any]
    """[tensors, BUCKETS], like `updates`."""
    updates: NDArray[Any]
