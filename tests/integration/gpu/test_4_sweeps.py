"""Whole commands, with their default settings."""

import json
import shutil

import pytest

from sweeps import SUPPORT, plan_experiment, run_job, stepbench, table

pytestmark = pytest.mark.gpu


def test_the_default_sweep_has_only_sound_points(record_property):
    done = stepbench("run")
    assert done.returncode == 0, done.stdout
    rows = table("summary")
    for row in rows:
        record_property(f"{row['experiment']} / {row['point']}", f"{row['speedup']} {row['verdict']}")
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["parity"] for row in rows} <= {"", "pass", "not checked"}


def test_tune_finds_that_an_fp32_script_gains_from_a_narrower_type(record_property):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    done = stepbench("tune", "--budget=4m", "--look-ahead=2", "--", "python", "small_gpt.py")
    assert done.returncode == 0, done.stdout
    (winner,) = [row for row in table("summary") if row["recommended"] == "true"]
    record_property("winner", f"{winner['point']}: {winner['speedup']}")
    assert "precision" in winner["point"] and winner["parity"] == "pass"


@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ("bert", {"model": "base", "batch": 32, "precision": "bf16"}),
        ("dit", {"model": "DiT-B/2", "batch": 32}),
        ("llama", {"model": "tiny", "vocabulary": 128_000, "seq_len": 1024, "batch": 4, "precision": "bf16"}),
    ],
)
def test_a_rehearsal_predicts_the_peak_within_15_percent(workload, settings, here, record_property):
    plan = plan_experiment(workload, here, settings=settings | {"device": "cuda", "steps": 3})
    measured = run_job(plan).result.figures.peak_memory_mb
    predicted = json.loads(stepbench("rehearse", "sweep.yaml", "--json").stdout.splitlines()[-1])
    record_property("peak, MiB", f"{predicted['peak_memory_mb']} predicted, and {measured} measured")
    assert predicted["peak_memory_mb"] == pytest.approx(measured, rel=0.15)


def test_a_race_finds_that_bf16_reaches_the_loss_sooner(record_property):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    commands = ["python small_gpt.py --steps=100", "python small_gpt.py --steps=100 --bf16"]
    done = stepbench("race", *commands, "--seeds=3")
    assert done.returncode == 0, done.stdout
    _, half = table("summary")
    record_property("speed-up", f"{half['speedup']} ({half['speedup_low']} to {half['speedup_high']})")
    assert half["verdict"] == "faster", done.stdout
