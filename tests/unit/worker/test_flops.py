"""The type that an MFU is set against is the one in which most FLOPs are computed."""

import pytest
import torch
from torch import nn

from stepbench.backends.cpu import Cpu
from stepbench.worker.flops import FlopCount


def precision_of(model, step):
    with (count := FlopCount()).forward_pass(model):
        step()
    return count.precision


def test_one_large_product_outweighs_many_small_ones():
    large, small = nn.Linear(64, 64), nn.Linear(2, 2)

    def step():
        for _ in range(9):
            small(torch.ones(1, 2))
        with torch.autocast("cpu", torch.bfloat16):
            large(torch.ones(1, 64))

    assert precision_of(large, step) == "bf16"


@pytest.mark.parametrize(("layer", "expected"), [(nn.Conv1d(4, 4, 1), "tf32"), (nn.Linear(4, 4), "fp32")])
def test_by_default_only_a_gpus_convolutions_use_tf32(layer, expected, monkeypatch):
    monkeypatch.setattr(Cpu, "convolves_in_tf32", lambda *_: True)
    assert precision_of(layer, lambda: layer(torch.ones(1, 4, 4))) == expected


def test_a_step_without_products_has_no_type():
    assert precision_of(nn.ReLU(), lambda: torch.ones(2).relu()) is None
