import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps import (
    TINY_BERT,
    plan_experiment,
    plan_script,
    run_job,
    shell,
    snakemake_command,
    wait_until,
    wait_until_no_process_is_left,
    write_config,
)

pytestmark = pytest.mark.cluster
TWO_HOSTS = TINY_BERT | {"hosts": ["b", "a"], "data": "synthetic", "env": {"OMP_NUM_THREADS": "1"}}


@pytest.fixture(autouse=True)
def with_the_tests_ssh(sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd}:{os.environ['PATH']}")
    Path("it's a folder").mkdir()
    monkeypatch.chdir("it's a folder")


def test_two_hosts_train_as_two_ranks_of_one_machine_do():
    result = run_job(plan_experiment(settings=TWO_HOSTS)).result
    assert (result.status, result.host, len(result.ranks)) == ("ok", "b, a", 2), result.reason
    local = run_job(plan_experiment(settings=TWO_HOSTS | {"hosts": [], "devices": 2})).result
    assert result.figures.final_loss == pytest.approx(local.figures.final_loss, 1e-5)


def test_a_script_is_attached_to_on_another_host():
    result = run_job(plan_script(f"{sys.executable} plain.py", {"hosts": ["a"], "writes": "."})).result
    assert (result.status, result.host, result.ranks[0].work.samples) == ("ok", "a", 4 * 8), result.reason
    assert not Path("final.pt").exists()


SHARES_A_FILE = """
import pathlib, torch, stepbench

class Mine(stepbench.Workload):
    def model(self):
        if self.context.rank == 0:
            pathlib.Path("best.pt").write_text("new")
        torch.distributed.barrier()
        assert pathlib.Path("best.pt").read_text() == "new"
        return torch.nn.Linear(8, 8)

    def batches(self):
        while True:
            yield {"x": torch.ones(2, 8)}

    def loss(self, model, batch):
        return model(batch["x"]).sum()
"""


def test_the_hosts_of_a_run_share_one_view_and_change_no_real_file():
    Path("mine.py").write_text(SHARES_A_FILE)
    Path("best.pt").write_text("mine")
    settings = {"hosts": ["b", "a"], "batch": 2, "steps": 2, "warmup_steps": 1}
    result = run_job(plan_experiment("mine.py:Mine", settings=settings)).result
    assert (result.status, result.host, Path("best.pt").read_text()) == ("ok", "b, a", "mine"), result.reason


def test_each_host_reads_its_own_profile():
    result = run_job(plan_experiment(settings=TWO_HOSTS, profile="auto"), "profile").result
    assert (result.status, result.profiler, len(result.profiles)) == ("ok", "torch", 2), result.reason


def test_a_fault_on_the_second_host_is_named_and_ends_the_first():
    plan = plan_experiment(settings=TWO_HOSTS | {"env": {"FAULT": "exception"}})
    result = run_job(plan, task="tasks:Faulty").result
    assert (result.status, result.reason) == ("crashed", "rank 1: KeyError: 'the planted fault'")
    wait_until_no_process_is_left(10)


def test_a_host_that_is_down_is_named():
    result = run_job(plan_experiment(settings=TWO_HOSTS | {"hosts": ["a", "down"]})).result
    assert result.status == "crashed"
    assert result.reason.startswith("down gave no report") and "Connection refused" in result.reason
    wait_until_no_process_is_left(10)


def test_a_command_gets_the_shells_variables_and_dies_with_the_sweep(monkeypatch):
    monkeypatch.setenv("FROM_THE_SHELL", "yes")
    settings = shell(
        "echo $FROM_THE_SHELL ${SSH_CONNECTION:+remote} > seen; mv seen up; sleep 600", hosts="a", writes="."
    )
    write_config({"experiments": {"test": {"workload": "command", "settings": settings}}})
    with subprocess.Popen(snakemake_command(), stderr=subprocess.DEVNULL) as sweep:
        wait_until(Path("up").exists)
        sweep.send_signal(signal.SIGKILL)
    wait_until_no_process_is_left(10)
    assert Path("up").read_text() == "yes remote\n"
    assert not list(Path("results").rglob("result.json"))
