"""What a stack says of its phase, and what a step's tensors take."""

import logging
import sys
from collections import Counter

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from stepbench.worker.diagnosis.graph_breaks import graph_breaks
from stepbench.worker.diagnosis.stacks import Stack
from stepbench.worker.diagnosis.syncs import without_syncs
from stepbench.worker.diagnosis.tensors import TensorWatch
from stepbench.worker.step_memory import LastingTensors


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


@pytest.mark.parametrize(("first", "is_in_bf16"), [(8, False), (8, True), (256, False)])
def test_a_batch_that_has_grown_as_estimated_just_fills_the_room(first, is_in_bf16):
    """With a batch of 256, every activation has the shape of a weight."""
    model = nn.Sequential(*(each for _ in range(3) for each in (nn.Linear(256, 256), nn.Tanh())))

    def watched(batch):
        watch = TensorWatch(torch.device("cpu"))
        watch.label(model.parameters(), "weights")
        with watch, torch.autocast("cpu", enabled=is_in_bf16):
            model(torch.ones(batch, 256)).sum().backward()
        watch.label((each.grad for each in model.parameters()), "gradients")
        model.zero_grad()
        return watch

    largest = int(first * watched(first).growth_within(room_mb=4))
    assert 3.9 < watched(largest).peak().mb <= 4


def test_a_rising_peak_is_told_as_it_happens():
    peaks = []
    with TensorWatch(torch.device("cpu"), on_growth=lambda watch: peaks.append(watch.peak().mb)):
        kept = [torch.ones(2**18), torch.ones(1), torch.ones(2**19)]
    assert len(kept) == 3 and peaks == pytest.approx([1, 3], abs=0.01)


def test_a_gradient_that_the_step_replaces_is_not_counted_twice():
    optimizer = torch.optim.SGD([weight := nn.Parameter(torch.ones(100))], momentum=0.9)
    for is_replaced, tensors in ((True, 2), (False, 3)):
        weight.sum().backward()
        optimizer.step()
        lasting = LastingTensors([weight], [optimizer])
        optimizer.zero_grad(set_to_none=is_replaced)
        assert lasting.surviving_bytes() == 400 * tensors


def test_without_syncs_each_line_gets_its_last_value_and_a_waiting_loop_still_ends():
    with without_syncs(torch.device("cpu"), lambda: 0):
        read = [
            (torch.tensor(n / 2).item(), float(torch.tensor(10.0 + n)), int(torch.tensor(n)))
            for n in range(3)
        ]
        left = torch.tensor(3)
        while left > 0:
            left -= 1
    assert read == [(0, 10, n) for n in range(3)] and [torch.tensor(n / 2).item() for n in range(2)] == [
        0,
        0.5,
    ]


def test_a_graph_break_has_its_line_and_the_stack_knows_what_runs_between_graphs():
    seen = []

    @torch.compiler.disable
    def look():
        seen.append(Stack(sys._getframe()).is_between_graphs)

    def broken(x):
        x = x.sin()
        look()
        return x.cos()

    torch.compile(broken, backend="eager")(torch.ones(2))
    lines = [each.line.number for each in graph_breaks() if each.line.function == "broken"]
    assert lines == [broken.__code__.co_firstlineno + 2] and seen == [True]
    assert not Stack(sys._getframe()).is_between_graphs
