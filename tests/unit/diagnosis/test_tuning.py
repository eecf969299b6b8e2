"""What a first look makes `tune` try, and how it keeps to the user's clock."""

import math
import os
import time
from types import SimpleNamespace

import pytest

from stepbench import backends
from stepbench.pipeline import deadline
from stepbench.plan import leads
from stepbench.records import Evidence, Machine, RankReport
from stepbench.switches.base import Place, ScriptFacts

ADAM = "Optimizer.step#AdamW.step"
EVERYTHING = [ADAM, "aten::conv2d", "aten::convolution", "aten::_scaled_dot_product_flash_attention"]


def axes(shares, operators=(), workers=None, in_use=(), vendor=None, precision="fp32"):
    seen = ScriptFacts(shares, list(operators), precision, bool(vendor), workers is not None, workers or 0)
    report = RankReport(0, evidence=dict.fromkeys(in_use, Evidence("in_effect", "")))
    return leads.axes(seen, report, Place([backends.of_vendor(vendor)], 8, 1, 1))


@pytest.mark.parametrize(
    ("shares", "workers", "first"),
    [
        ({"optimiser": 0.6, "forward": 0.4}, None, {"fused_optimizer": [False, True]}),
        ({"data": 0.7, "forward": 0.3}, 0, {"loader_workers": [None, 2, 8]}),
        ({"garbage": 0.4, "collecting": 0.2, "forward": 0.4}, None, {"freeze_collector": [False, True]}),
    ],
)
def test_the_largest_cause_is_tried_first(shares, workers, first):
    assert dict(list(axes(shares, [ADAM], workers)[0].items())[:1]) == first


def test_the_search_is_for_the_nodes_on_which_the_first_look_ran():
    node = Machine(cpu="Of a compute node", threads=64, gpus=["MI300X"] * 8, gpu_vendor="amd")
    look = SimpleNamespace(hardware=node, ranks=[RankReport(rank, device="MI300X") for rank in range(16)])
    place = leads.place_of(look, SimpleNamespace(nodes=2))
    assert (place.backends, place.threads // place.ranks) == ([backends.of_vendor("amd")], 8)


def test_a_switch_with_nothing_to_act_on_or_that_the_script_has_already_is_left_out():
    found, _ = axes({"optimiser": 0.5, "forward": 0.5}, [ADAM], in_use=["fused_optimizer"], precision="bf16")
    assert list(found) == ["activation_checkpointing", "compile"]


def test_a_script_that_ends_before_its_operators_are_seen_loses_no_switch():
    assert {"fused_optimizer", "channels_last"} <= axes({"optimiser": 0.5, "forward": 0.5})[0].keys()


def test_a_script_that_invites_every_switch_gets_the_most_promising_and_is_told_of_the_rest():
    shares = {"data": 0.3, "forward": 0.2, "python": 0.3, "garbage": 0.1, "optimiser": 0.1}
    found, left_out = axes(shares, EVERYTHING, workers=4, vendor="nvidia")
    assert {"precision", "channels_last", "cudnn_benchmark", "pin_memory"} <= found.keys()
    assert math.prod(map(len, found.values())) <= leads.MOST_SETUPS and "activation_checkpointing" in left_out


def test_the_deadline_interrupts_work_that_catches_every_error_and_begins_no_more(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    with deadline.enforced():
        assert deadline.seconds_left() is None
    deadline.set_in(0.2)
    begun = []
    for _ in range(2):
        with pytest.raises(deadline.TimeIsUp), deadline.enforced():
            begun.append(True)
            try:
                time.sleep(60)
            except Exception:
                time.sleep(60)
    assert len(begun) <= 1
