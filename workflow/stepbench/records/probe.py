"""What a parity pass leaves: a sketch of each of its steps."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Probe(NamedTuple):
    losses: NDArray[Any]
    """[steps], averaged over ranks."""
    names: NDArray[Any]
    """Each with its shape, as in `up.weight 512x128`."""
    gradients: NDArray[Any]
    """[steps, tensors, BUCKETS], like `updates`."""
    updates: NDArray[Any]
    weights: NDArray[Any]
    """[tensors]: the norms of those that the steps start from."""
    dropout: NDArray[Any]
    """Each rate that was asked for, a space, and where. Compiled code leaves none."""
    rows: NDArray[Any]
    """[steps, a batch's tensors, bins]: how often the values of all ranks' batches hash to each bin."""
    loss_draws: NDArray[Any]
    """Whether the loss draws random numbers, dropout aside."""
    batch_norm: NDArray[Any]
    """The name of a layer that takes the statistics of each micro-batch, or an empty text."""
    has_kinks: NDArray[Any]
    """Whether its gradient jumps, as a ReLU's does. A twin sees each operator, a probe only the layers."""


class OneStep(NamedTuple):
    """A probe of format 1."""

    loss: NDArray[Any]
    names: NDArray[Any]
    gradients: NDArray[Any]
    """[tensors, buckets], like `updates`."""
    updates: NDArray[Any]
