import sys

import pytest
import torch
from torch import nn

import engines
from stepbench.analysis.parity.verdict import compare
from stepbench.errors import Unsupported
from stepbench.switches import float8
from stepbench.workloads.llama import task as llama

LLAMA = {"model": "tiny", "seq_len": 15, "batch": 2, "vocabulary": 256}


def test_the_blocks_products_run_in_fp8_and_a_cpu_says_that_its_speed_means_nothing():
    report = engines.described(engines.trainer("llama", precision="fp8", **LLAMA))
    found = report.evidence["precision"]
    # Two blocks of four layers, each with one product forward and two backward.
    assert (found.state, "24 in fp8" in found.seen) == ("acted", True), found
    assert any("its speed means nothing" in warning for warning in report.warnings)


def test_fp8_that_reached_no_layer_has_no_effect(monkeypatch):
    monkeypatch.setattr(float8, "convert", lambda model: None)
    report = engines.described(engines.trainer("llama", precision="fp8", **LLAMA))
    assert report.evidence["precision"].state == "no_effect"


@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ("llama", LLAMA),
        pytest.param("bert", {"model": "tiny", "seq_len": 16, "batch": 2}, marks=pytest.mark.slow),
        pytest.param("dit", {"model": "tiny", "batch": 2}, marks=pytest.mark.slow),
        pytest.param("conformer", {"model": "tiny", "batch": 2}, marks=pytest.mark.slow),
    ],
)
def test_fp8_passes_parity(workload, settings):
    narrow, plain = (engines.side(workload, steps=4, precision=each, **settings) for each in ("fp8", "fp32"))
    found = compare(narrow, plain)
    assert found.state == "pass", found.detail
    assert found.errors["gradients"] > 0.01


@pytest.mark.parametrize(("faulty", "share"), [(("fp8",), 0.85), (("fp8", "fp32"), 0.99)])
def test_gradients_that_are_too_small_fail_parity_even_in_fp8(faulty, share):
    """A fault that the point's twin in fp32 has too is held to the limits of fp32."""

    class Shrunk(llama.Task):
        def loss(self, model, batch):
            loss = super().loss(model, batch)
            kind = "fp8" if torch.is_autocast_enabled("cpu") else "fp32"
            return torch.lerp(loss.detach(), loss, share) if kind in faulty else loss

    narrow = engines.side(Shrunk, steps=4, precision="fp8", **LLAMA)
    assert compare(narrow, engines.side("llama", steps=4, **LLAMA)).state == "fail"


def test_it_says_why_it_cannot_act(monkeypatch):
    with pytest.raises(Unsupported, match="multiples of 16"):
        float8.convert(nn.Sequential(nn.Linear(16, 10)))
    monkeypatch.setitem(sys.modules, "torchao.float8", None)
    with pytest.raises(Unsupported, match=r"stepbench\[fp8\]"):
        float8.convert(nn.Sequential(nn.Linear(16, 16)))
