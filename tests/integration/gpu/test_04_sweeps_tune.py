"""`tune` and `apply`, beside the script's own clock."""

import shutil

import pytest

from own_clock import own_rate
from sweeps import SUPPORT, stepbench, table


@pytest.mark.long
def test_the_switches_that_tune_finds_gain_as_much_by_the_scripts_clock(device, record_property, monkeypatch):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    command, expected, budget = "python small_gpt.py", "precision", "5m"
    if (
        device == "cpu"
    ):  # Most of this step is its update. Without a compiler, the search rules compiling out.
        command, expected, budget = f"{command} --width=256 --batch=1", "fused_optimizer", "12m"
        monkeypatch.setenv("CXX", "false")
    done = stepbench("tune", f"--budget={budget}", "--look-ahead=2", "--", *command.split())
    assert done.returncode == 0, done.stdout
    (winner,) = [row for row in table("summary") if row["recommended"] == "true"]
    plain, tuned = (own_rate(f"{command} --steps=310", each) for each in (None, "results/best/tune.yaml"))
    record_property("winner", f"{winner['point']}: {winner['speedup']}; by its own clock {tuned / plain:.3f}")
    assert expected in winner["point"] and winner["parity"] == "pass"
    assert device == "cpu" or float(winner["speedup"]) == pytest.approx(tuned / plain, rel=0.15)
