import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sweeps import SUPPORT, TINY_BERT, shell, stepbench, table, wait_until, write_config

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm")]
RUN = ("run", "sweep.yaml", "--profile", "slurm", "--seconds-between-status-checks", "2")
DESCRIBE = "scontrol show job $SLURM_JOB_ID > job-$SLURMD_NODENAME.txt; echo ips: 5"


def test_a_sweep_spans_two_nodes_and_two_partitions():
    bert = TINY_BERT | {"machine": "pair", "env": {"OMP_NUM_THREADS": "1"}}
    write_config(
        {
            "repeats": 1,
            "machine_card": False,
            "machines": {
                "pair": {},
                "old": {"partition": "left", "memory": "1G"},
                "new": {"partition": "right"},
            },
            "experiments": {
                "bert": {"workload": "bert", "settings": bert, "matrix": {"nodes": [2, 3]}},
                "script": {
                    "workload": "command",
                    "settings": shell(DESCRIBE, writes=".", timeout=120),
                    "matrix": {"machine": ["old", "new"]},
                },
            },
        }
    )
    done = stepbench(*RUN)
    assert done.returncode == 0, done.stdout
    two, three, old, new = table("summary")
    assert [row["status"] for row in (two, three, old, new)] == ["ok", "unsupported", "ok", "ok"]
    assert "Slurm refuses" in three["reason"]
    assert new["baseline"] == old["point"]
    result = json.loads(
        next(Path("results").rglob(f"{table('runs')[0]['run_id']}/*/result.json")).read_text()
    )
    assert (result["host"], len(result["ranks"])) == ("n1, n2", 2)
    left, right = (Path(f"job-{node}.txt").read_text().split() for node in ("n1", "n2"))
    assert {"Partition=left", "MinMemoryNode=1G", "TimeLimit=00:07:00", "OverSubscribe=NO"} <= set(left)
    assert {"Partition=right", "MinMemoryNode=0"} <= set(right)
    assert "submitted" in done.stdout and "submitted" not in stepbench(*RUN).stdout


def test_a_comparison_stays_on_one_allocation_and_plan_knows_its_runs():
    script = shell("echo $SLURM_JOB_ID >> jobs; echo ips: {rate}.001", writes=".", timeout=60)
    experiment = {"workload": "command", "settings": script, "matrix": {"rate": [10, 20]}}
    write_config({"experiments": {"test": experiment}})
    planned = stepbench("plan", "sweep.yaml", "--profile", "slurm").stdout
    done = stepbench(*RUN)
    assert done.returncode == 0, done.stdout
    jobs = Path("jobs").read_text().split()
    assert (len(jobs), len(set(jobs))) == (6, 1)
    assert all(row["run_id"].partition("-")[0] in planned for row in table("runs"))
    assert "Left to run: 0 runs" in stepbench("plan", "sweep.yaml").stdout


def test_a_lightning_script_starts_its_own_ranks():
    shutil.copytree(SUPPORT / "scripts", ".", dirs_exist_ok=True)
    script = Path("with_lightning.py")
    script.write_text(script.read_text().replace('accelerator="cpu"', 'accelerator="cpu", devices=2'))
    settings = {"command": ["python", script.name], "steps": 4, "timeout": 300}
    experiment = {"workload": "script", "settings": settings, "parity": False}
    write_config({"repeats": 1, "experiments": {"test": experiment}})
    done = stepbench(*RUN)
    assert done.returncode == 0, done.stdout
    assert [row["samples_per_step"] for row in table("summary")] == [str(2.0 * 3 * 24)]


def test_a_cancelled_job_is_measured_again_on_resume():
    script = "test -e id || { echo $SLURM_JOB_ID > draft; mv draft id; sleep 600; }; echo ips: 5"
    settings = shell(script, writes=".")
    write_config({"repeats": 1, "experiments": {"test": {"workload": "command", "settings": settings}}})
    with subprocess.Popen([sys.executable, "-m", "stepbench", *RUN]) as sweep:
        wait_until(Path("id").exists, 120)
        subprocess.run(["scancel", Path("id").read_text().strip()], check=True)
        assert sweep.wait(180) != 0
    assert not list(Path("results").rglob("result.json"))
    done = stepbench(*RUN)
    assert done.returncode == 0, done.stdout
    assert [row["status"] for row in table("runs")] == ["ok"]


@pytest.mark.parametrize(
    ("machine", "timeout", "message"),
    [({"partition": "bot"}, 60, "invalid partition"), ({}, 9000, "lower `timeout`")],
)
def test_a_wrong_request_stops_the_sweep_before_anything_is_stored(machine, timeout, message):
    experiment = {"workload": "command", "settings": shell("echo ips: 5", timeout=timeout)}
    write_config({"machines": {"m": machine}, "experiments": {"test": experiment}})
    done = stepbench(*RUN)
    assert done.returncode and message in done.stdout, done.stdout
    assert not list(Path("results").rglob("result.json"))
