"""The type that an MFU is set against is the one in which most FLOPs are computed."""

import pytest
import torch
from torch import nn
from torch.utils import flop_counter

from stepbench.backends.cpu import Cpu
from stepbench.worker.flops import FlopCount
from stepbench.worker.protocol import WorkerReport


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


def test_a_gpus_attention_with_shared_keys_is_counted_whichever_torch_it_is(monkeypatch):
    monkeypatch.delattr(flop_counter, "sdpa_flop_count")  # Before torch 2.12 it refuses these shapes.
    query, key = (torch.empty(1, heads, 16, 8, dtype=torch.half, device="meta") for heads in (4, 2))
    with (count := FlopCount()).forward_pass(nn.Identity(), factor=1):
        torch.ops.aten._scaled_dot_product_flash_attention(query, key, key)
    assert count.by_precision == {"fp16": 2 * 4 * (2 * 16 * 16 * 8)}


@torch.library.custom_op("a_library::product", mutates_args=())
def product(x: torch.Tensor) -> torch.Tensor:
    return x @ x


@torch.library.custom_op("a_library::with_a_formula", mutates_args=())
def with_a_formula(x: torch.Tensor, flops: int) -> torch.Tensor:
    return x + 1


flop_counter.register_flop_formula(torch.ops.a_library.with_a_formula)(lambda _, flops, **__: flops)


def report_of(kernel, factor=1):
    """The kernel follows a layer of 16 FLOPs."""
    count, layer = FlopCount(), nn.Linear(2, 2)
    with count.forward_pass(layer, factor=1):
        output = layer(torch.ones(2, 2))
    with count.forward_pass(layer, factor):
        kernel(output)
    count.end_step(2)
    count.add_to(report := WorkerReport(), "")
    return report


@pytest.mark.parametrize(
    ("kernel", "name"),
    [(product, "a_library::product"), (lambda x: torch.addbmm(x, x[None], x[None]), "aten::addbmm")],
)
def test_an_operator_that_cannot_be_counted_withholds_the_flops(kernel, name):
    report = report_of(kernel)
    assert report.flops_per_step is None
    assert report.warnings[0].startswith(f"it has no MFU, since torch has no FLOP formula for {name};")


@pytest.mark.parametrize(
    ("kernel", "factor", "flops"),
    [
        (torch.relu, 1, 16),
        (lambda x: with_a_formula(x, 100), 1, 116),
        (lambda x: with_a_formula(x, 0), 1, 16),
        (product, 0, 16),
    ],
)
def test_operators_with_a_formula_without_products_or_in_evaluation_keep_the_flops(kernel, factor, flops):
    report = report_of(kernel, factor)
    assert (report.flops_per_step, report.warnings) == (flops, [])
