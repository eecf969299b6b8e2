"""`ab` on unchanged scripts, beside their own clocks. On a shared CPU no time is asserted."""

import shutil
import statistics
from pathlib import Path

import pytest

from own_clock import own_rate
from sweeps import ROOT, SUPPORT, processes_here, stepbench, table


def test_ab_agrees_with_the_scripts_clock_and_leaves_its_checkpoint(device, record_property):
    shutil.copy(SUPPORT / "scripts/small_gpt.py", ".")
    commands = ["python small_gpt.py", "python small_gpt.py --bf16"]
    own = [own_rate(f"{each} --steps=110") for each in commands]
    checkpoint = Path("checkpoint.pt").read_bytes()
    done = stepbench(
        "ab", *commands, *(["--repeats=1", "--steps=20"] if device == "cpu" else ["--look-ahead=2"])
    )
    assert done.returncode == 0, done.stdout
    _, half = rows = table("summary")
    assert half["parity"] == "pass"
    assert Path("checkpoint.pt").read_bytes() == checkpoint and not processes_here()
    rates = [float(row["samples_per_s"]) for row in rows]
    record_property("samples/s", f"{rates}; its own {own}")
    assert ("The runs used the CPU" in done.stdout) == (device == "cpu")
    if device == "cuda":
        assert (half["verdict"], half["measured"]) == ("faster", "alone and in turns")
        assert rates == pytest.approx(own, rel=0.1)
        assert all(0.1 < float(row["mfu_measured"]) < 1 for row in rows)
        assert "another process" not in done.stdout


@pytest.mark.gpu
def test_ab_on_the_readmes_example(record_property):
    """tests/integration/test_install.py has the same on a CPU."""
    shutil.copy(ROOT / "examples/train.py", ".")
    commands = ["python train.py", "python train.py --fused"]
    done = stepbench("ab", *commands, "--budget=90s")
    assert done.returncode == 0, done.stdout
    plain, fused = table("summary")
    assert (fused["status"], fused["parity"]) == ("ok", "pass") and not Path("model.pt").exists()
    own = [statistics.median(own_rate(each) for _ in range(3)) for each in commands]
    record_property("samples/s", f"{plain['samples_per_s']} and {fused['samples_per_s']}; its own {own}")
    record_property("speed-up", f"{fused['speedup']} ({fused['speedup_low']} to {fused['speedup_high']})")
    assert float(fused["speedup"]) == pytest.approx(own[1] / own[0], rel=0.1)
