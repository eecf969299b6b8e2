"""The default sweep, and `rehearse` beside real memory."""

import json

import pytest

from sweeps import plan_experiment, run_job, stepbench, sweep, table


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ("bert", {"model": "base", "batch": 32, "precision": "bf16"}),
        ("dit", {"model": "DiT-B/2", "batch": 32}),
        ("llama", {"model": "tiny", "vocabulary": 128_000, "seq_len": 1024, "batch": 4, "precision": "bf16"}),
    ],
)
def test_a_rehearsal_predicts_the_peak_within_15_percent(workload, settings, here, record_property):
    """tests/integration/rehearsal has the same on a CPU."""
    plan = plan_experiment(workload, here, settings=settings | {"device": "cuda", "steps": 3})
    measured = run_job(plan).result.figures.peak_memory_mb
    predicted = json.loads(stepbench("rehearse", "sweep.yaml", "--json").stdout.splitlines()[-1])
    record_property("peak, MiB", f"{predicted['peak_memory_mb']} predicted, and {measured} measured")
    assert predicted["peak_memory_mb"] == pytest.approx(measured, rel=0.15)


@pytest.mark.gpu
def test_ranks_on_the_cpu_need_no_gpu_of_their_own(here):
    """The default sweep has such ranks. tests/integration/gpu/test_10_two_gpus.py has them without a GPU."""
    settings = {"model": "tiny", "device": "cpu", "devices": 2, "seq_len": 32, "warmup_steps": 1, "steps": 2}
    given = dict(settings=settings, ladder=[{"sharding": "fsdp"}], repeats=1, parity=False)
    rows = sweep(plan_experiment("llama", here, **given))
    assert [(row.status, row.reason) for row in rows.values()] == [("ok", "")] * 2


@pytest.mark.gpu
def test_the_default_sweep_has_only_sound_points(record_property):
    """tests/integration/test_install.py has the same on a CPU."""
    done = stepbench("run")
    assert done.returncode == 0, done.stdout
    rows = table("summary")
    for row in rows:
        record_property(f"{row['experiment']} / {row['point']}", f"{row['speedup']} {row['verdict']}")
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["parity"] for row in rows} <= {"", "pass", "not checked"}
