"""The built-in models beside the usual implementations. Their speeds are recorded, and never asserted."""

import subprocess
import sys

import pytest

from sweeps import ROOT


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["peer_dit", "peer_bert_full"])
def test_a_peer_benchmark_runs_to_its_ratio(name, record_property):
    done = subprocess.run(
        [sys.executable, ROOT / "tests/benchmarks/run.py", name], capture_output=True, text=True
    )
    record_property(name, done.stdout)
    assert done.returncode == 0 and "samples/s" in done.stdout, done.stderr
