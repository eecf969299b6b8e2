"""What a parity pass leaves: a sketch of each of its steps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_NOTHING = np.zeros(0)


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
    own_weights: NDArray[Any] = _NOTHING
    """[tensors]: holds the norms of the model's own initial weights, before any are raised."""
    buffer_names: NDArray[Any] = _NOTHING
    buffers: NDArray[Any] = _NOTHING
    """[steps + 1, buffers, BUCKETS]: sketches each buffer after each step."""
    layers: NDArray[Any] = _NOTHING
    """[layers, 4]: gives each one's name, class, shape of output and calling line, in the order of work."""
    outputs: NDArray[Any] = _NOTHING
    """[layers, buckets]: sketches their outputs in the first forward pass. Compiled code leaves none."""
    is_guessed: NDArray[Any] = np.array(False)
    """Its weights were matched with another model's by a guess."""


class Trail(NamedTuple):
    """Holds what a pass of the run as it is leaves beside its probes."""

    names: NDArray[Any]
    shapes: NDArray[Any]
    keys: NDArray[Any]
    """Holds a fingerprint of the initial values of each row of those tensors."""
    schedule: NDArray[Any]
    """[steps, 3]: gives the lowest, the highest and the mean of each step's different learning rates."""
    skipped: NDArray[Any]
    """Lists the steps that overflowed, counted from 1."""
    copies: NDArray[Any]
    """Has the fields of `worker.protocol.Copies`."""
    steps_seen: NDArray[Any]
    samples: NDArray[Any]
    """Holds a fingerprint of each sample of a script, from all ranks in turn. Ranks that agree count once."""
    ranks_share_samples: NDArray[Any]
    sample_shape: NDArray[Any]
    """Is empty unless all samples had one shape."""
    first_indexes: NDArray[Any]
    """Lists the first indexes that its loader drew."""
    evaluation: NDArray[Any]
    """Holds `worker.protocol.Evaluation`, or null, as JSON."""


class OneStep(NamedTuple):
    """Holds a probe of format 1, which had only one step."""

    loss: NDArray[Any]
    names: NDArray[Any]
    gradients: NDArray[Any]
    """Has the shape [tensors, buckets], like `updates`."""
    updates: NDArray[Any]
