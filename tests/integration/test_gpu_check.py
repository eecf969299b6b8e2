"""The program behind `make gpu-check`, on parts that are made up."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps import ROOT

FOLDER = ROOT / "tests/integration/gpu"
PARTS = {
    "1_fails": "def test_wrong(): assert 1 + 1 == 3, 'said' * 9999\ndef test_after(): assert True",
    "2_crashes": "import os\ndef test_crash(): os.kill(os.getpid(), 9)",
    "3_hangs": "import signal, time\ndef test_hang(): signal.alarm(1), time.sleep(600)\ndef test_late(): ...",
    "4_measures": "def test_figure(record_property): record_property('samples/s', 700)",
    "5_skips": "import pytest\ndef test_two(): pytest.skip('this machine has one GPU')",
}


@pytest.fixture
def check(monkeypatch):
    for name, text in PARTS.items():
        Path(f"test_{name}.py").write_text(text)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    return importlib.import_module("check")


def run(check, *words):
    has_passed = check.run_parts(check.parts_named(words, Path.cwd()), [], check.Results("results.txt"))
    return has_passed, " ".join(Path("results.txt").read_text().split())


@pytest.mark.slow
def test_it_goes_on_after_a_failure_a_crash_and_a_hang_and_leaves_one_small_file(check):
    has_passed, said = run(check)
    assert not has_passed and said.endswith("FAILED: 1_fails, 2_crashes, 3_hangs") and len(said) < 4000
    for expected in ("s after", "ended by SIGKILL", "not finished hang not finished late", "samples/s: 700"):
        assert expected in said


@pytest.mark.slow
def test_it_fails_where_every_test_is_skipped(check):
    has_passed, said = run(check, "skips")
    assert not has_passed and said.endswith("this machine has one GPU FAILED: no test could run here")
    assert run(check, "skips", "measures")[0]


@pytest.mark.slow
def test_it_fails_without_a_gpu_and_says_why():
    assert subprocess.run([sys.executable, FOLDER / "check.py"]).returncode == 1
    assert "FAILED: this torch can use no GPU here: " in Path("gpu-check.txt").read_text()


def test_parts_are_found_by_a_word_and_a_mistyped_one_is_refused(check):
    for word in ("scripts", "diagnosis", "switches", "sweeps", "two_gpus", "peers"):
        assert all(word in each.name for each in check.parts_named([word]))
    with pytest.raises(SystemExit, match=r"No part has 'skripts' in its name\. The parts are: 01_scripts_ab"):
        check.parts_named(["skripts"])
