"""The estimate of the largest batch, which `stepbench profile` prints."""

import torch

from stepbench.report.diagnosis import largest_batch
from stepbench.worker import memory
from stepbench.worker.diagnosis.protocol import Peak


def test_a_limit_above_this_machines_memory_is_the_room():
    assert memory.room_mb(torch.device("cpu"), 2**30) == 2**30


def test_a_batch_that_may_be_miscounted_gets_only_a_factor():
    peak = Peak("forward", [], batch=35, largest_batch=11_025, room_mb=1024)
    assert "of about 11,000 would fit into 1,024 MiB, in place of its 35" in largest_batch(peak, True)
    assert (
        largest_batch(peak, False)
        == "By estimate, a batch about 320 times as large would fit into 1,024 MiB."
    )
