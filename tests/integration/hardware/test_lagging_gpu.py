"""The worker's branches for a GPU, in real scripts. The stand-in's work sets only lower bounds on times."""

import json
import shutil
from pathlib import Path

import pytest

from lagging_gpu import NAME
from sweeps import SUPPORT, plan_script, run_job, stepbench

pytestmark = pytest.mark.slow
LAGS = """\
import sys, time, torch, lagging_gpu
from torch.cuda import synchronize
optimizer = torch.optim.SGD((model := torch.nn.Linear(2, 1)).parameters())
gpu = lagging_gpu.install()
for step in range(250):
    model(torch.ones(4, 2)).sum().backward()
    gpu.launch(0.02)
    optimizer.step()
    gpu.allocated += 2**20 * ("leaks" in sys.argv)
    if "waits" in sys.argv:
        synchronize()
        time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def with_the_script(in_an_empty_folder):
    shutil.copy(SUPPORT / "lagging_gpu.py", ".")
    Path("lags.py").write_text(LAGS)


def test_a_run_has_the_devices_name_time_memory_and_leak():
    result = run_job(plan_script("python lags.py leaks", {"steps": 16})).result
    assert result.status == "ok", result.reason
    (rank,) = result.ranks
    assert rank.device == NAME and result.figures.step_ms >= 19.99
    assert result.figures.peak_memory_mb == 1024 + 17
    assert (rank.leak.on_host, rank.leak.mb_per_step) == (False, 1)


def test_profile_finds_the_line_that_waits_and_tries_the_script_without_it():
    done = stepbench("profile", "--json", "--look-ahead=0", "--", "python", "lags.py", "waits")
    assert done.returncode == 0 and f"ms on {NAME}" in done.stdout, done.stdout
    findings = {each["cause"]: each for each in json.loads(done.stdout.splitlines()[-1])["findings"]}
    assert findings["synchronisation"]["line"] == 11, done.stdout
