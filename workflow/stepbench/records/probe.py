"""What a parity pass leaves: a sketch of each of its steps."""

from typing import Any, NamedTuple

from numpy.typing import NDArray


class Probe(NamedTuple):
    losses: NDArray[Any]
    """Has the shape [steps], averaged over ranks."""
    names: NDArray[Any]
    """Names each tensor with its shape, as in `up.weight 512x128`."""
    gradients: NDArray[Any]
    """Holds CountSketches of the shape [steps, tensors, BUCKETS], like `updates`."""
    updates: NDArray[Any]
    weights: NDArray[Any]
    """[tensors]: holds the norms of the weights that the steps start from."""
    dropout: NDArray[Any]
    """Lists each dropout rate that was asked for, a space, and where. Compiled code leaves none."""
    rows: NDArray[Any]
    """[steps, a batch's tensors, bins]: how often the values of all ranks' batches hash to each bin."""
    loss_draws: NDArray[Any]
    """Says whether the loss draws random numbers, dropout aside."""
    batch_norm: NDArray[Any]
    """Names a layer that takes the statistics of each micro-batch, or is empty."""
    has_kinks: NDArray[Any]
    """Says whether the gradient jumps, as a ReLU's does. A twin sees each operator, a probe only layers."""


class OneStep(NamedTuple):
    """Holds a probe of format 1, which had only one step."""

    loss: NDArray[Any]
    names: NDArray[Any]
    gradients: NDArray[Any]
    """Has the shape [tensors, buckets], like `updates`."""
    updates: NDArray[Any]
