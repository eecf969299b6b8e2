"""CI has no time for the benchmarks, so a rename in the source could break them unseen."""

import subprocess
import sys

import pytest

from sweeps import ROOT


@pytest.mark.slow
def test_every_benchmark_can_be_imported():
    command = [sys.executable, ROOT / "tests/benchmarks/run.py", "a word that no name has"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "no benchmark has any of" in done.stderr, done.stderr
