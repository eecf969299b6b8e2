from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import engines
from stepbench.analysis.stored_results import StoredResults
from stepbench.errors import InputError
from stepbench.hardware.machine import probe
from stepbench.measure.rounds import next_round
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.store import Store
from stored import store_runs
from sweeps import (
    TINY_BERT,
    labels,
    plan_experiment,
    run_job,
    settings_of,
    snakemake,
    supervise,
    table,
    write_config,
)
from tasks import Small

PHASES = [{"seq_len": 16, "lr": 0.001}, {"seq_len": 32, "lr": 0.0001}]


def test_each_phase_is_a_row_with_its_own_baseline_and_the_first_runs_first():
    plan = plan_experiment(phases=PHASES, variants={"a": {}, "b": {"precision": "bf16"}}, repeats=2)
    assert labels(plan) == ["a phase=1", "a phase=2", "b phase=1", "b phase=2"]
    assert [member.group for member in plan.experiments[0].members] == [0, 1, 0, 1]
    assert [each["seq_len"] for each in settings_of(plan)] == [16, 32, 16, 32]
    round_plans = next_round(StoredResults.read(plan, Store()), plan.comparisons[0])
    assert [[row.point.phase for row, _ in round_plan.runs] for round_plan in round_plans] == [[1, 1], [2, 2]]
    assert plan == plan_experiment(
        settings={"phases": PHASES}, variants={"a": {}, "b": {"precision": "bf16"}}, repeats=2
    )


def test_a_change_to_the_first_phase_makes_a_new_second_one_but_not_the_reverse():
    ids, new_first, new_second = (
        list(plan_experiment(phases=phases).points) for phases in (PHASES, [{}, PHASES[1]], [PHASES[0], {}])
    )
    assert (new_first[1] != ids[1], new_second[0] == ids[0]) == (True, True)


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ({"phases": [{}, {"model": "large"}]}, "must be the same in all phases"),
        ({"phases": PHASES, "matrix": {"lr": [1, 2]}}, "'lr' would override experiments.test.matrix"),
        ({"phases": [{}, {"seq_length": 8}]}, "phase 2: unknown key 'seq_length'"),
        ({"settings": {"phase": 2}}, "did you mean 'phases'"),
    ],
)
def test_impossible_phases_are_refused(experiment, message):
    with pytest.raises(InputError, match=message):
        plan_experiment(**experiment)


@pytest.mark.parametrize("update", [{"optimizer": "lamb"}, {"optimizer": "adamw"}, {"fused_optimizer": True}])
def test_a_checkpoint_keeps_weights_and_moments_and_resets_the_step_count(update):
    first, second = engines.trainer(Small, **update), engines.trainer(Small, seed=1, **update)
    for _ in range(3):
        first.step()
    first.save(Path("state.safetensors"))
    second.load(Path("state.safetensors"))
    for old, new in zip(first.parameters, second.parameters, strict=True):
        assert torch.equal(old, new)
        for moment in ("exp_avg", "exp_avg_sq"):
            assert torch.equal(first.optimizer.state[old][moment], second.optimizer.state[new][moment])
    second.step()
    assert {float(state["step"]) for state in second.optimizer.state.values()} == {1}


def test_a_phase_after_a_failed_one_says_so():
    plan = plan_experiment(phases=PHASES, repeats=1, parity=False)
    store_runs(plan, "baseline phase=1", "oom", reason="no room")
    result = supervise(plan, list(plan.jobs.values())[1]).result
    assert (result.status, result.reason) == ("oom", "phase 1 left no checkpoint: no room")


def test_a_phase_runs_again_when_the_one_that_blocked_it_does():
    def with_timeout(seconds):
        return plan_experiment(phases=[{"timeout": seconds}, {"seq_len": 32}], repeats=1, parity=False)

    plan = with_timeout(5)
    store_runs(plan, "baseline phase=1", "timeout")
    supervise(plan, list(plan.jobs.values())[1])
    assert len(StoredResults.read(plan, Store()).due()) == 0
    assert len(StoredResults.read(with_timeout(50), Store()).due()) == 2
    store_runs(plan, "baseline phase=1", 10)
    assert StoredResults.read(plan, Store()).due() == list(plan.jobs.values())[1:]


@pytest.mark.slow
def test_a_sweep_resumes_at_the_second_phase_and_remakes_a_lost_checkpoint():
    settings = TINY_BERT | {"batch": 8, "steps": 5, "optimizer": "adamw", "checkpoint_every": 3}
    write_config(
        {
            "repeats": 1,
            "machine_card": False,
            "experiments": {
                "e": {"workload": "bert", "settings": settings, "phases": PHASES, "parity": False}
            },
        }
    )
    plan = make_plan(load_config(Path("sweep.yaml")), probe())
    assert run_job(plan).result.status == "ok"
    (first_result,) = Path("results/runs").rglob("result.json")
    (checkpoint,) = Path("results").rglob("*.safetensors")
    saved = {name: tensor.clone() for name, tensor in load_file(checkpoint).items()}

    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    done = snakemake()
    assert done.returncode == 0, done.stdout
    first, second = table("runs")
    assert Path(first["path"]) == first_result.parent
    assert engines.relative_error(load_file(checkpoint).values(), saved.values()) < 1e-4
    assert float(second["first_loss"]) < float(first["first_loss"]) - 0.1
    assert all(float(row["checkpoint_s"]) > 0 for row in table("summary"))
    assert len(list(Path("results").rglob("*.safetensors"))) == 2
