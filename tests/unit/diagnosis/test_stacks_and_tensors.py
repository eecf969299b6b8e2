"""What a stack says of its phase, and what a step's tensors take."""

import logging
import sys
from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.diagnosis.tensors import TensorWatch


def test_each_phase_is_known_by_its_stack():
    seen = []

    def look(*_):
        stack = Stack(sys._getframe(1))
        seen.append((stack.phase(), stack.layer()))

    model, log = nn.Linear(2, 2), logging.Logger("training")
    optimizer = torch.optim.SGD(model.parameters())
    model.register_forward_hook(look)
    model.bias.register_hook(look)
    optimizer.register_step_post_hook(look)
    log.addFilter(look)

    optimizer.step(lambda: model(torch.ones(2)).sum().backward())
    list(DataLoader([torch.ones(2)], collate_fn=lambda rows: model(rows[0])))
    log.warning("a step")
    look()
    with torch.no_grad():
        model.eval()(torch.ones(2))
    phases = ["forward", "backward", "optimiser", "data", "logging", "python", "forward"]
    assert [phase for phase, _ in seen] == phases and seen[0][1] == "Linear"


def test_a_storage_that_is_emptied_in_place_is_noticed():
    with TensorWatch(torch.device("cpu")) as watch:
        gathered = torch.ones(4)
    assert not watch.has_resized_storages
    gathered.untyped_storage().resize_(0)
    assert watch.has_resized_storages


def test_the_peak_is_divided_among_kinds_and_lines():
    """Each weight matrix takes 1 MiB, and each layer's output 4 MiB."""
    model = nn.Sequential(*(each for _ in range(3) for each in (nn.Linear(512, 512, bias=False), nn.Tanh())))
    watch, batch = TensorWatch(torch.device("cpu")), torch.ones(2048, 512)
    watch.label(model.parameters(), "weights")
    with watch:
        model(batch).sum().backward()
        watch.label((each.grad for each in model.parameters()), "gradients")
    peak, sizes = watch.peak(), Counter()
    for each in peak.held:
        sizes[each.kind] += each.mb
    # The last layer's backward pass holds two Tanh outputs, the batch, two layers' errors and a gradient.
    assert peak.phase == "backward"
    assert sizes == pytest.approx({"weights": 3, "activations": 8, "other": 12, "gradients": 1}, abs=0.01)
    assert {each.line.function for each in peak.held if each.kind == "activations"} == {
        "test_the_peak_is_divided_among_kinds_and_lines"
    }
