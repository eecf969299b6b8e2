"""`race`, beside the script's own clock."""

import shutil

import pytest

from own_clock import own_rate
from sweeps import SUPPORT, stepbench, table


def test_the_time_to_the_loss_is_that_of_the_scripts_clock(device, record_property):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    size, seeds = ("--steps=1000 --lr=1e-5", 4) if device == "cuda" else ("--steps=100 --lr=1e-2", 2)
    commands = [f"python small_gpt.py --counting {size}", f"python small_gpt.py --counting {size} --bf16"]
    done = stepbench("race", *commands, f"--seeds={seeds}")
    assert done.returncode == 0, done.stdout
    _, half = rows = table("summary")
    times = [float(row["time_to_target_s"]) for row in rows]
    own = [float(row["samples_to_target"]) / own_rate(each) for row, each in zip(rows, commands, strict=True)]
    record_property("seconds to the target", f"{times}; by its own clock {own}")
    record_property("speed-up", f"{half['speedup']} ({half['speedup_low']} to {half['speedup_high']})")
    assert ("The runs used the CPU" in done.stdout) == (device == "cpu")
    if device == "cuda":
        assert half["verdict"] == "faster", done.stdout
        assert times == pytest.approx(own, rel=0.15)
