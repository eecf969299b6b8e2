"""Scripts and commands on two nodes, over ssh and in a Slurm job that the user holds."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from guarded import fingerprint
from sweeps import (
    SUPPORT,
    TINY_BERT,
    plan_experiment,
    plan_script,
    run_job,
    shell,
    stepbench,
    table,
    wait_until_no_process_is_left,
    write_config,
)

pytestmark = pytest.mark.cluster
TWO_HOSTS = {"hosts": ["b", "a"], "env": {"OMP_NUM_THREADS": "1"}}
JOB_FILE = """#!/bin/bash
#SBATCH --nodes=2
set -e
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(srun --nodes=1 --ntasks=1 -w "$first" hostname)
srun torchrun --nnodes "$SLURM_NNODES" --rdzv_id $RANDOM --rdzv_backend c10d \\
    --rdzv_endpoint "$address:29500" on_nodes.py "$@"
"""


@pytest.fixture(autouse=True)
def with_the_tests_ssh(sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd}:{os.environ['PATH']}")


def in_a_job(*arguments, asking=("--nodes=2",)):
    command = ["salloc", *asking, sys.executable, "-m", "stepbench", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)


def results():
    return [json.loads(path.read_text()) for path in sorted(Path("results").rglob("result.json"))]


def run_on_two_hosts(script, **settings):
    plan = plan_experiment("command", settings=shell(script, **TWO_HOSTS | settings))
    return run_job(plan).result


def test_ab_in_a_held_job_measures_an_sbatch_file_and_an_srun_under_the_guard(slurm):
    shutil.copy(SUPPORT / "scripts/on_nodes.py", ".")
    Path("job.sbatch").write_text(JOB_FILE)
    Path("best.pt").write_text("mine")
    before = fingerprint(".")
    commands = ("bash job.sbatch", "srun python on_nodes.py --sleep 0.05")
    done = in_a_job("ab", "--steps=4", "--repeats=1", *commands)
    assert done.returncode == 0, done.stdout
    assert fingerprint(".") == before
    assert [(row["status"], row["samples_per_step"]) for row in table("summary")] == [("ok", "20.0")] * 2
    assert table("summary")[1]["parity"] == "pass"
    assert {(each["host"], len(each["ranks"])) for each in results()} == {("n1, n2", 2)}
    slowed = [each for each in results() if "--sleep" in each["settings"]["command"]]
    traces = Path("results").rglob(
        f"{next(each for each in slowed if each['kind'] == 'profile')['run_id']}/*"
    )
    folder = next(traces)
    assert (
        json.loads(stepbench("diff", "--json", str(folder), str(folder)).stdout)["new"]["slowest_rank"] == 1
    )


@pytest.mark.parametrize(
    ("command", "samples"),
    [
        ("accelerate launch --cpu with_accelerate.py", 2 * 2 * 20),
        pytest.param("python with_lightning.py", 2 * 3 * 24, marks=pytest.mark.long),
    ],
)
def test_a_command_for_one_node_trains_on_two(command, samples):
    result = run_job(plan_script(command, TWO_HOSTS)).result
    assert (result.status, result.host, len(result.ranks)) == ("ok", "b, a", 2), result.reason
    assert sum(rank.work.samples for rank in result.ranks) == 4 * samples


def test_no_rank_unwinds_when_the_run_ends():
    result = run_job(plan_script("torchrun on_nodes.py", TWO_HOSTS | {"writes": "."})).result
    assert (result.status, len(result.ranks)) == ("ok", 2), result.reason
    assert Path("best.pt").exists() and not list(Path().glob("unwound-*"))
    wait_until_no_process_is_left(10)


def test_nodes_that_train_apart_are_refused():
    result = run_job(plan_script("python plain.py", TWO_HOSTS)).result
    assert result.status == "crashed" and result.reason.startswith("each of its nodes trains by itself")


def test_a_node_that_does_not_train_is_named():
    result = run_job(plan_script("sh -c '[ $NODE_RANK = 1 ] || sleep 600'", TWO_HOSTS)).result
    assert result.reason.startswith("node 1: no optimiser step was seen on it")


def test_a_commands_figure_may_come_from_any_node_and_each_has_its_own_disks():
    own = f"/dev/shm/{uuid.uuid4().hex}"
    wait = "until [ -e up-0 -a -e up-1 ]; do sleep 0.1; done"
    script = f"echo 4$NODE_RANK > {own}; touch up-$NODE_RANK; {wait}; echo ips: $(cat {own})"
    result = run_on_two_hosts(script, timeout=30)
    assert (result.status, result.ranks[0].steps.samples_per_s) == ("ok", [40, 41]), result.reason
    assert not Path(own).exists() and not Path("up-0").exists()


def test_a_command_that_fails_on_one_node_is_ended_on_the_other():
    result = run_on_two_hosts("[ $NODE_RANK = 0 ] && sleep 600; exit 3")
    assert (result.status, result.reason) == ("crashed", "node 1: exit status 3")
    wait_until_no_process_is_left(10)


@pytest.mark.parametrize("starter", [shutil.which("srun"), "sbatch --wait --wrap"])
def test_slurms_own_commands_cannot_take_a_run_past_the_guard(starter, slurm):
    Path("escape").write_text("#!/bin/sh\ntouch escaped\n")
    Path("escape").chmod(0o700)
    result = run_job(plan_experiment("command", settings=shell(f"{starter} ./escape; exit"))).result
    assert result.status == "crashed" and "would run outside the guard on files" in result.reason
    assert not Path("escaped").exists()


@pytest.mark.long
def test_a_fault_on_the_second_node_is_named():
    result = run_job(plan_script("torchrun on_nodes.py --fail", TWO_HOSTS)).result
    assert result.reason.startswith("node 1: ") and "the planted fault" in result.reason
    wait_until_no_process_is_left(10)


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("true; torchrun --standalone on_nodes.py", "torchrun's `--standalone` is for 1 node"),
        ("true; srun -N1 torchrun on_nodes.py", "the `srun` that starts its training is for 1 node"),
        ("[ $NODE_RANK = 1 ] || torchrun --nnodes 1 on_nodes.py", "torchrun's `--nnodes` is for 1 node"),
    ],
)
def test_a_contradiction_inside_a_shell_script_is_found_as_it_runs(script, message):
    shutil.copy(SUPPORT / "scripts/on_nodes.py", ".")
    result = run_on_two_hosts(f"{script}; echo ips: 5")
    assert result.status == "crashed" and result.reason.startswith(message)


@pytest.mark.long
def test_lightning_takes_its_ranks_from_the_held_jobs_tasks(slurm):
    shutil.copytree(SUPPORT / "scripts", ".", dirs_exist_ok=True)
    script = Path("with_lightning.py")
    script.write_text(script.read_text().replace('"cpu"', '"cpu", devices=2, num_nodes=2'))
    settings = {"command": ["srun", "python", script.name], "steps": 4}
    write_config(
        {"repeats": 1, "experiments": {"e": {"workload": "script", "settings": settings, "parity": False}}}
    )
    done = in_a_job("run", "sweep.yaml", asking=("--nodes=2", "--ntasks-per-node=2"))
    assert done.returncode == 0, done.stdout
    assert [row["samples_per_step"] for row in table("summary")] == [str(4.0 * 3 * 24)]


@pytest.mark.long
def test_a_held_job_also_serves_our_own_ranks_and_a_commands_tasks(slurm):
    bert = TINY_BERT | {"data": "synthetic", "env": {"OMP_NUM_THREADS": "1"}}
    tasks = shell("srun sh -c 'touch made; echo rank $SLURM_PROCID ips: 10'", metric_scope="rank", devices=4)
    experiments = {
        "bert": {"workload": "bert", "settings": bert, "matrix": {"nodes": [1, 2]}, "parity": False},
        "tasks": {"workload": "command", "settings": tasks},
    }
    write_config({"repeats": 1, "machine_card": False, "experiments": experiments})
    done = in_a_job("run", "sweep.yaml", asking=("--nodes=2", "--ntasks-per-node=2"))
    assert done.returncode == 0, done.stdout
    assert sorted(each["host"] for each in results()) == ["n1", "n1, n2", "n1, n2"]
    (printed,) = (each["printed"] for each in results() if each["workload"] == "command")
    assert printed["ranks"] == [0, 1, 2, 3] and not Path("made").exists()


@pytest.mark.long
def test_a_submitted_sweep_takes_rounds_and_finds_another_learning_rate(slurm):
    shutil.copy(SUPPORT / "scripts/on_nodes.py", ".")
    settings = {"command": ["torchrun", "on_nodes.py", "--lr={lr}"], "nodes": 2, "steps": 4, "timeout": 300}
    experiment = {"workload": "script", "settings": settings, "roles": {"lr": "switch"}}
    write_config({"repeats": 2, "experiments": {"e": experiment | {"matrix": {"lr": [0.001, 0.002]}}}})
    done = stepbench("run", "sweep.yaml", "--profile", "slurm", "--seconds-between-status-checks", "2")
    assert [row["status"] for row in table("runs")] == ["ok"] * 4, done.stdout
    assert done.returncode and table("summary")[1]["parity"] == "fail"
