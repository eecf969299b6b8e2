"""Honest switches pass on every built-in model, and faults in their attention fail even in bf16."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import engines
from stepbench.analysis.parity.verdict import compare, why_splits_differ
from stepbench.worker.parity import rows, sketch
from stepbench.workloads.bert import model as bert
from sweeps import extract_all, plan_experiment
from tasks import Small

WORKLOADS = {
    "bert": {"model": "tiny", "data": "sample", "seq_len": 32, "batch": 4},
    "dit": {"model": "tiny", "batch": 2},
    "conformer": {"model": "tiny", "data": "sample", "batch": 2, "bucketing": False},
    "llama": {"model": "tiny", "data": "sample", "seq_len": 32, "batch": 2},
}
FAULTS = {
    "scale": lambda attend, q, k, v, *more, **named: attend(q * 0.95, k, v, *more, **named),
    "mask": lambda attend, q, k, v, mask=None, *more, **named: attend(q, k, v, None, *more, **named),
}


@pytest.fixture(scope="module")
def features(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patched:
        patched.chdir(tmp_path_factory.mktemp("features"))
        plans = {name: plan_experiment(name, settings=settings) for name, settings in WORKLOADS.items()}
        return {name: folder.absolute() for name, plan in plans.items() for folder in extract_all(plan)}


def side(workload, features, fault=None, **settings):
    place = (bert, "attention") if workload == "bert" else (F, "scaled_dot_product_attention")
    with patch.object(*place, partial(FAULTS[fault], getattr(*place))) if fault else nullcontext():
        return engines.side(workload, features.get(workload), **WORKLOADS[workload] | settings)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_honest_switches_pass(workload, seed, features):
    switches = {"attention": "math", "fused_optimizer": True, "activation_checkpointing": True}
    switches |= {"bert": {"unpad": True}, "llama": {"loss_chunks": 3}}.get(workload, {})
    take = partial(side, workload, features, seed=seed, steps=12 if seed else 5)
    plain, switched, narrow = take(), take(**switches), take(precision="bf16")
    for pair in ((switched, plain), (narrow, plain), (switched, narrow)):
        for found in (compare(*pair), compare(*(replace(each, twin=None) for each in pair))):
            assert found.state == "pass", found.detail
            assert found.errors["gradients"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("workload", WORKLOADS)
def test_a_fault_in_attention_fails_in_bf16(workload, features):
    reference = side(workload, features, steps=6)
    for fault in set(FAULTS) - ({"mask"} if workload in ("dit", "llama") else set()):
        assert compare(side(workload, features, fault, precision="bf16", steps=6), reference).state == "fail"


def test_dits_stream_in_bf16_acts_and_passes(features):
    narrow = {"precision": "bf16", "residual_dtype": "bf16"}
    found = compare(side("dit", features, steps=5, **narrow), side("dit", features, steps=5))
    assert found.state == "pass", found.detail
    trainer = engines.trainer("dit", **WORKLOADS["dit"] | narrow)
    for stream, state in ((torch.bfloat16, "acted"), (torch.float32, "no_effect")):
        trainer.model.stream = stream
        report = engines.described(trainer)
        assert report.evidence["residual_dtype"].state == state


@pytest.mark.slow
def test_compiled_code_passes():
    found = compare(engines.side(Small, compile=True), engines.side(Small))
    assert found.state == "pass", found.detail


def test_bert_weighs_every_masked_token_alike_however_its_batch_is_split(features):
    whole, split = (side("bert", features, steps=4, **how) for how in ({}, {"batch": 2, "accumulation": 2}))
    found = compare(split, whole)
    assert found.state == "pass", found.detail
    assert not why_splits_differ(split.probe, whole.probe)


@pytest.mark.parametrize(("workload", "why"), [("dit", "draws random numbers"), ("conformer", "batch norm")])
def test_some_models_compute_another_loss_on_another_split(workload, why, features):
    whole, split = (side(workload, features, steps=1, **how) for how in ({}, {"batch": 1, "accumulation": 2}))
    assert compare(split, whole).state == "fail"
    assert why in why_splits_differ(split.probe, whole.probe)


def test_a_sketch_keeps_the_norms_of_tensors_that_span_several_chunks(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK", 2**12)
    random = torch.Generator().manual_seed(0)
    named = {"a": torch.ones(300, 70), "b": torch.randn(5, generator=random), "c": torch.zeros(90, 200).T}
    named["c"][199, 89] = 3
    sums = sketch.Sketcher(rows.by_name(named)).new_sums()
    sums.add(0, None)
    assert not sums.total().any()
    for number, tensor in enumerate(named.values()):
        sums.add(number, tensor)
    found = np.linalg.norm(sums.total(), axis=1)
    assert found[0] == pytest.approx(21000**0.5, rel=0.2)
    assert found[1:] == pytest.approx([float(named["b"].norm()), 3])
