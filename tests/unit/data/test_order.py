import itertools

import numpy as np
import pytest

from stepbench.data.order import micro_batches
from stepbench.worker.context import Context


def first(count, rows, batch, seed=0, rank=0, world_size=1):
    return list(itertools.islice(micro_batches(rows, batch, seed, Context(rank, world_size, None)), count))


@pytest.mark.parametrize("rows", [1, 2, 12, 97])
def test_each_epoch_holds_every_row_once(rows):
    epochs = np.concatenate(first(rows, rows, batch=5)).reshape(5, rows)
    assert (np.sort(epochs) == np.arange(rows)).all()


def test_a_step_holds_the_same_rows_however_it_is_divided():
    whole = first(2, 50, batch=12)[1]
    parts = [part for rank in range(3) for part in first(4, 50, batch=2, rank=rank, world_size=3)[2:]]
    assert sorted(np.concatenate(parts)) == sorted(whole)


def test_the_seed_changes_the_order():
    assert first(1, 1000, 8, seed=1)[0].tolist() != first(1, 1000, 8, seed=-1)[0].tolist()
