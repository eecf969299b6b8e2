"""Turns what the workers of a parity pass left into the probe that is stored."""

from pathlib import Path

import numpy as np

from stepbench.records.probe import Probe
from stepbench.worker.protocol import BUCKETS, WorkerReport


def probe_of(reports: list[WorkerReport], rank: int, file: Path) -> Probe:
    found, every = reports[rank].sketches, [each.sketches for each in reports if each.sketches]
    assert found
    shape = (steps := len(found.rows) - 1, 2, len(found.names), BUCKETS)
    sums = np.fromfile(file, np.float32, np.prod(shape)).reshape(shape)
    # A loss that cannot be seen leaves the gradients and updates to tell.
    losses = [[step.loss if step.has_loss else 0 for step in each.steps[:steps]] for each in reports]
    return Probe(
        losses=np.array(losses, float).mean(0),
        names=np.array(found.names),
        gradients=sums[:, 0],
        updates=sums[:, 1],
        weights=np.array(found.weights),
        dropout=np.array(found.dropout),
        rows=np.array([each.rows[:steps] for each in every]).sum(0),
        loss_draws=np.array(found.loss_draws),
        batch_norm=np.array(found.batch_norm),
        has_kinks=np.array(found.has_kinks),
    )
