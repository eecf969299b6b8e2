"""The parity of our own trainer's switches."""

import pytest

from short_runs import SMALL, assert_acted, plan_on
from stored import rows
from sweeps import stepbench, supervise, sweep, table, write_config


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["blocks", "reduce-overhead"])
def test_compiling_acts_and_keeps_accumulated_gradients(mode):
    plan = plan_on("cuda", "dit", {"accumulation": 2}, ladder=[{"compile": mode}], repeats=1)
    for job in plan.jobs.values():
        supervise(plan, job)
    _, compiled = rows(plan).values()
    assert_acted(compiled.results[0], "compile")
    assert compiled.parity.state == "pass", compiled.parity.detail


@pytest.mark.long
@pytest.mark.parametrize(
    ("workload", "settings", "switches"),
    [
        ("llama", {"seq_len": 128}, {"precision": "bf16", "loss_chunks": 4, "attention": "flash"}),
        ("llama", {"seq_len": 128}, {"precision": "fp8"}),
        ("bert", {"data": "sample"}, {"unpad": True, "precision": "bf16", "attention": "flash"}),
        ("bert", {"data": "sample"}, {"unpad": True, "attention": "efficient"}),
    ],
)
def test_chunks_fp8_and_variable_lengths_act_and_pass_parity(device, workload, settings, switches):
    if device == "cpu" and "unpad" in switches:
        pytest.skip("a CPU has no kernel for attention over variable lengths")
    plan = plan_on(device, workload, settings, ladder=[switches], repeats=1)
    _, switched = sweep(plan).values()
    if switched.status == "unsupported" and "has no" in switched.reason:
        pytest.skip(switched.reason)
    assert_acted(switched.results[0], *switches)
    assert switched.parity.state == "pass", switched.parity.detail


@pytest.mark.long
def test_a_small_sweep_gives_verdicts_and_parity(device):
    small = SMALL | {"device": device, "data": "sample"} | ({"batch": 2} if device == "cpu" else {})
    experiments = {
        "bert": {
            "workload": "bert",
            "settings": small | {"optimizer": "lamb"},
            "ladder": [{"precision": "fp16" if device == "cuda" else "bf16", "unpad": True}],
            "profile": ["torch"],
        },
        "speech": {"workload": "conformer", "settings": small},
    }
    # On a shared CPU, a round in turns may be dropped, and two runs are needed for an interval.
    write_config({"repeats": 2, "turns": device == "cuda", "experiments": experiments})
    done = stepbench("run", "sweep.yaml")
    assert done.returncode == 0, done.stdout
    baseline, fast, speech = table("summary")
    assert (baseline["status"], speech["status"], fast["parity"]) == ("ok", "ok", "pass")
    assert float(fast["speedup_low"]) > 0 and float(baseline["mfu_measured"]) > 0
