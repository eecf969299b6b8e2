"""`tune` and `apply`, beside the script's own clock."""

import shutil

import pytest
import yaml

from own_clock import own_rate
from sweeps import SUPPORT, stepbench, table, write_config


@pytest.mark.long
def test_the_switches_that_tune_finds_gain_as_much_by_the_scripts_clock(device, record_property, monkeypatch):
    """A part's time may end before the search has confirmed its best set-up, which is then taken as it is."""
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    command, budget = "python small_gpt.py", "5m"
    if device == "cpu":
        command, budget = f"{command} --width=256 --batch=1", "150s"
        monkeypatch.setenv("CXX", "false")  # The search rules compiling out, in place of minutes of it.
    done = stepbench("tune", f"--budget={budget}", "--look-ahead=2", "--", *command.split())
    assert done.returncode == ("the budget is spent" in done.stdout), done.stdout
    tried = [row for row in table("summary") if row["speedup"] and row["verdict"] != "baseline"]
    assert tried, done.stdout
    best = max(tried, key=lambda row: (row["recommended"] == "true", float(row["speedup"])))
    switches = yaml.safe_load(best["point"].replace(" ", "\n").replace("=", ": "))
    experiment = {"workload": "script", "settings": {"command": command.split()} | switches}
    write_config({"experiments": {"tune": experiment}}, "best.yaml")
    plain, tuned = (own_rate(f"{command} --steps=310", each) for each in (None, "best.yaml"))
    record_property("best", f"{best['point']}: {best['speedup']}; by its own clock {tuned / plain:.3f}")
    record_property("confirmed", best["recommended"] == "true")
    assert best["parity"] not in ("fail", "error")
    if device == "cuda":
        assert "precision" in switches and float(best["speedup"]) == pytest.approx(tuned / plain, rel=0.15)
