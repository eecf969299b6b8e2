"""What needs two GPUs: NCCL between ranks, FSDP2, and overlapping a collective with a product."""

import pytest

from sweeps import plan_experiment, plan_script, sweep


@pytest.fixture(autouse=True)
def with_two(device, here):
    if device == "cuda" and len(here.gpus) < 2:
        pytest.skip("this machine has one GPU")


def test_sharding_holds_parity_with_ddp(device, here):
    settings = {"model": "tiny", "device": device, "devices": 2, "seq_len": 32, "warmup_steps": 2, "steps": 3}
    plan = plan_experiment("llama", here, settings=settings, ladder=[{"sharding": "fsdp"}], repeats=1)
    _, sharded = rows = sweep(plan).values()
    assert [(row.status, row.reason) for row in rows] == [("ok", "")] * 2
    assert sharded.parity.state == "pass", sharded.parity.detail
    assert sharded.changes_seen["sharding"].state == "acted"


@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_scripts_ranks_take_turns_and_hold_parity(here):
    """tests/integration/scripts has the same on CPUs."""
    variants = {name: {"how": name} for name in ("ddp", "fsdp")}
    given = dict(machine=here, variants=variants, roles={"how": "switch"}, parity=True, repeats=2)
    _, sharded = sweep(plan_script("torchrun --nproc-per-node=2 small_gpt.py --wrap={how}", **given)).values()
    assert (sharded.status, sharded.way, sharded.ranks) == ("ok", "in turns", 2), sharded.reason
    assert sharded.parity.state == "pass", sharded.parity.detail


def test_overlapped_products_are_right_over_both_transports(device, here):
    settings = {"model": "tiny", "device": device, "devices": 2, "schedule": "ring", "precision": "fp32"}
    matrix = {"transport": ["collective", "peer_copy"]}
    rows = sweep(plan_experiment("tp_overlap", here, settings=settings, matrix=matrix, repeats=1))
    assert [(row.status, row.parity.state) for row in rows.values()] == [("ok", "pass")] * 2
