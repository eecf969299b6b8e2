"""What a script's parity pass left -> the probe that a class's leaves."""

from pathlib import Path

import numpy as np

from stepbench.records.probe import Probe
from stepbench.worker.protocol import BUCKETS, WorkerReport


def probe_of(accounts: list[WorkerReport], rank: int, file: Path) -> Probe:
    found, every = accounts[rank].sketches, [each.sketches for each in accounts if each.sketches]
    assert found
    shape = (steps := len(found.rows) - 1, 2, len(found.names), BUCKETS)
    sums = np.fromfile(file, np.float32, np.prod(shape)).reshape(shape)
    # A loss that cannot be seen leaves the gradients and updates to tell.
    losses = [[step.loss if step.has_loss else 0 for step in each.steps[:steps]] for each in accounts]
    return Probe(
        losses=np.array(losses, float).mean(0),
        names=np.array(found.names),
        gradients=sums[:, 0],
        updates=sums[:, 1],
        weights=np.array(found.weights),
        dropout=np.array(found.dropout),
        rows=np.array([each.rows[:steps] for each in every]).sum(0)[:, None],
        loss_draws=np.array(found.loss_draws),
        batch_norm=np.array(found.batch_norm),
        has_kinks=np.array(found.has_kinks),
    )
