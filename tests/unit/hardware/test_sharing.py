"""How several processes share one machine's GPU and cores."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest

from stepbench.measure import interleaving
from stepbench.worker.attach import start
from stepbench.worker.protocol import Footprint


@pytest.mark.parametrize(
    ("vendor", "points", "is_crowded"), [("amd", 7, True), ("amd", 6, False), ("nvidia", 7, False)]
)
def test_no_more_points_take_turns_than_an_amd_card_has_queues_for(vendor, points, is_crowded, monkeypatch):
    for name, answer in {
        "objection": "",
        "_data_wait": 0,
        "_steps_of": 40,
        "_turns": 4,
        "_cold_shares": [],
    }.items():
        monkeypatch.setattr(interleaving, name, lambda *_, answer=answer: answer)
    rank, hardware = SimpleNamespace(footprint=Footprint(1, 0.01, False)), SimpleNamespace(gpu_vendor=vendor)
    pilot = mock.Mock(status="ok", ranks=[rank], hardware=hardware)
    rows = [
        mock.Mock(undisturbed=pilot, results=[], **{"stopping_rule.resolution": 0.02}) for _ in range(points)
    ]
    assert ("slow each other" in interleaving.interleave_plan(rows, 40).why_not) == is_crowded


def test_the_ranks_of_torchrun_divide_the_cores_once():
    given = {"LOCAL_WORLD_SIZE": "4", "OMP_NUM_THREADS": "8", "MKL_NUM_THREADS": "3"}
    with mock.patch.dict(os.environ, given):
        for _ in ("a rank", "its child"):
            start._share_the_cores(SimpleNamespace(shared_threads=["OMP_NUM_THREADS"]))
        assert (os.environ["OMP_NUM_THREADS"], os.environ["MKL_NUM_THREADS"]) == ("2", "3")
