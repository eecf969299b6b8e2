"""Parity: honest switches pass, and planted faults fail."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F

import engines
from stepbench.analysis.parity import compare
from stepbench.training import probe
from stepbench.workloads.bert import model as bert
from stored import rows, store_runs
from sweeps import TESTS, extract_all, plan_experiment, supervise
from tasks import Small

WORKLOADS = {
    "bert": {"model": "tiny", "data": "sample", "seq_len": 64, "batch": 8},
    "dit": {"model": "tiny", "batch": 4},
    "conformer": {"model": "tiny", "data": "sample", "batch": 4, "bucketing": False},
}
FAULTS = {
    "scale": lambda attend, q, k, v, *more, **named: attend(q * 2**-0.5, k, v, *more, **named),
    "mask": lambda attend, q, k, v, mask=None, *more, **named: attend(q, k, v, None, *more, **named),
    "nan": lambda attend, *more, **named: attend(*more, **named) * torch.nan,
}


def prober(workload):
    features = next(iter(extract_all(plan_experiment(workload, settings=WORKLOADS[workload]))), None)

    def take(fault=None, **switches):
        place = (bert, "attention") if workload == "bert" else (F, "scaled_dot_product_attention")
        with patch.object(*place, partial(FAULTS[fault], getattr(*place))) if fault else nullcontext():
            return probe.take(engines.trainer(workload, features, **WORKLOADS[workload], **switches))

    return take


@pytest.mark.parametrize("workload", WORKLOADS)
def test_honest_switches_pass_and_faults_fail_even_in_bf16(workload):
    take = prober(workload)
    reference = take()
    switches = {"attention": "math", "fused_optimizer": True, "activation_checkpointing": True}
    for precision, more in [
        ("fp32", switches | ({"unpad": True} if workload == "bert" else {})),
        ("bf16", {}),
    ]:
        found = compare(take(precision=precision, **more), reference, precision)
        assert found.state == "pass", found.detail
        assert found.errors["gradients"] > 0
    for fault in set(FAULTS) - ({"mask"} if workload == "dit" else set()):
        assert compare(take(fault, precision="bf16"), reference, "bf16").state == "fail", fault


def test_fp16_is_compared_once_its_loss_scale_has_settled():
    half = probe.take(engines.trainer(Small, precision="fp16", initial_loss_scale=2**24))
    assert compare(half, probe.take(engines.trainer(Small)), "fp16").state == "pass"


def test_one_wrong_element_of_a_large_tensor_is_found_and_the_tensor_named():
    reference = probe.take(engines.trainer("dit", **WORKLOADS["dit"]))
    trainer = engines.trainer("dit", **WORKLOADS["dit"])
    trainer.model.blocks[1].up.weight.register_hook(lambda g: g.put(torch.tensor(777), 0.1 * g.norm(), True))
    found = compare(probe.take(trainer), reference, "fp32")
    assert (found.state, found.worst) == ("fail", "blocks.1.up.weight")
    assert found.errors["worst_gradient"] == pytest.approx(0.1, rel=0.05)


def test_a_wrong_update_fails_though_the_gradients_agree():
    found = compare(*(probe.take(engines.trainer(Small, lr=lr)) for lr in (1.2e-3, 1e-3)), "bf16")
    assert (found.state, found.errors["gradients"]) == ("fail", 0)
    assert found.errors["update"] == pytest.approx(0.2, rel=0.01)


def test_gradients_that_are_summed_over_ranks_fail_the_pass():
    variants = {"mean": {}, "sum": {"env": {"FAULT": "sum"}}, "narrow": {"allreduce_dtype": "bf16"}}
    plan = plan_experiment(settings={"devices": 2, "device": "cpu"}, variants=variants)
    for job in [job for job in plan.jobs.values() if job.kind == "parity"]:
        plan.points[job.point].program = "tasks:Summing"
        plan.points[job.point].env["PYTHONPATH"] = f"{TESTS}:{TESTS.parent / 'workflow'}"
        supervise(plan, job)
    for label, rate in zip(variants, (100, 300, 200), strict=True):
        store_runs(plan, label, rate, rate + 1, rate + 2)
    mean, summed, narrow = rows(plan).values()
    assert (mean.parity, summed.parity.state, narrow.parity.state) == (None, "fail", "pass")
    assert summed.parity.errors["gradients"] == pytest.approx(1)
    assert (summed.verdict, summed.recommended, narrow.recommended) == ("faster", False, True)
