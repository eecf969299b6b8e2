import os
from pathlib import Path

import pytest

from stepbench.errors import InputError
from stepbench.guard.layers import NodeLayers
from stepbench.guard.mounts import shared_by_mount_point
from stepbench.launch import diagnosis, slurm
from stepbench.launch.command_text import CommandText
from stepbench.plan.generated_config import of_a_command
from stepbench.processes.ranks import Ending
from stepbench.programs import node_logs
from sweeps import plan_config, plan_script, run_job

JOB_FILE = """#!/bin/bash
#SBATCH -N 4 --ntasks-per-node=8   # srun is below
#SBATCH --exclusive
srun python a.py
"""


def point_of(command, machines=None, **settings):
    Path("job.sbatch").write_text(JOB_FILE)
    given = of_a_command(command) if isinstance(command, str) else {"command": command}
    experiment = {"workload": "script", "settings": given | settings}
    config = {"machine_card": False, "machines": machines, "experiments": {"test": experiment}}
    (point,) = plan_config(config).points.values()
    return point


@pytest.fixture
def hold(monkeypatch):
    def hold(*nodes):
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        monkeypatch.setattr(slurm, "held_job", lambda: slurm.HeldJob(list(nodes), "gpu", 8, ["gpu", 8]))

    return hold


@pytest.mark.parametrize(
    ("command", "settings", "nodes"),
    [
        ("torchrun --nproc-per-node 8 a.py", {}, 1),
        ("torchrun --nproc-per-node 8 a.py", {"nodes": 3}, 3),
        ("torchrun --nnodes=2 a.py", {}, 2),
        ("python -m torch.distributed.run --nnodes 2 --rdzv_id $RANDOM a.py", {}, 2),
        ("torchrun --nnodes=1:4 a.py", {"nodes": 3}, 3),
        ("accelerate launch --num_machines 2 a.py", {}, 2),
        ("python a.py fit --trainer.num_nodes 2", {}, 2),
        ("srun -N 2 python a.py", {}, 2),
        ("bash job.sbatch", {}, 4),
        ("bash job.sbatch", {"nodes": 2}, 2),
        ("torchrun a.py --nnodes 500", {}, 1),
        (["torchrun", "--nnodes={nodes}", "a.py"], {"nodes": 2}, 2),
        (["python", "graph.py", "--nodes={nodes}"], {"nodes": 500}, 1),
    ],
)
def test_slurm_is_asked_for_the_nodes_that_the_setting_or_the_command_names(command, settings, nodes):
    assert point_of(command, {"m": {"gpus": 0}}, **settings).nodes == nodes


@pytest.mark.parametrize(
    ("command", "settings", "hosts"),
    [
        ("torchrun a.py", {}, ["a", "b", "c"]),
        ("torchrun a.py", {"nodes": 2}, ["a", "b"]),
        (["torchrun", "--nnodes={nodes}", "a.py"], {"nodes": 1}, ["a"]),
    ],
)
def test_a_command_takes_all_hosts_or_the_first_few(command, settings, hosts):
    point = point_of(command, hosts=["a", "b", "c"], **settings)
    assert (point.hosts, point.nodes) == (hosts, len(hosts))


@pytest.mark.parametrize(
    ("command", "settings", "message"),
    [
        ("torchrun --standalone a.py", {"nodes": 2}, "`--standalone` is for 1 node, and `nodes` is 2"),
        ("torchrun --nnodes 4 a.py", {"nodes": 2}, "`--nnodes` is for 4 nodes, and `nodes` is 2"),
        ("accelerate launch --num_machines=1 a.py", {"hosts": ["a", "b"]}, "`--num_machines` is for 1 node"),
        ("srun -N2 torchrun --nnodes 1 a.py", {"hosts": ["a", "b"]}, "`--nnodes` is for 1 node"),
        ("srun -n1 python a.py", {"hosts": ["a", "b"]}, "`srun --ntasks` is for 1 node"),
        ("torchrun a.py", {"hosts": ["a"], "nodes": 2}, "needs as many `hosts`"),
        ("torchrun a.py", {"hosts": ["a", "a"]}, "named twice"),
        ("srun python a.py", {}, "start stepbench under `salloc`"),
    ],
)
def test_a_command_that_contradicts_its_nodes_is_refused(command, settings, message):
    with pytest.raises(InputError, match=message):
        point_of(command, **settings)


@pytest.mark.parametrize(
    ("command", "nodes", "is_remote"),
    [
        ("python a.py --launcher srun", 1, False),
        ("srun python a.py", 3, True),
        ("srun -N1 python a.py", 1, True),
        ("torchrun --nnodes 2 a.py", 2, True),
        ("torchrun --nnodes $SLURM_NNODES a.py", 3, True),
        ("bash job.sbatch", 3, True),
    ],
)
def test_a_job_that_the_user_holds_is_used_where_the_command_would_use_it(command, nodes, is_remote, hold):
    hold("n1", "n2", "n3")
    point = point_of(command)
    assert (point.nodes, point.is_remote, point.allocation) == (nodes, is_remote, None)


def test_nodes_without_a_cluster_are_unsupported_and_the_script_is_not_blamed():
    result = run_job(plan_script(settings={"nodes": 2})).result
    assert (result.status, result.warnings) == ("unsupported", [])
    assert result.reason.startswith("nodes: 2 needs `hosts`, or Slurm")


def test_one_node_that_is_asked_for_is_the_jobs_and_not_the_login_node(hold):
    hold("n1", "n2")
    point = point_of("python a.py", nodes=1)
    assert (point.nodes, point.is_remote) == (1, True)


def test_a_later_point_that_needs_the_job_takes_the_earlier_ones_there(hold):
    hold("n1", "n2")
    commands = {"one": "python a.py", "two": "torchrun --nnodes 2 a.py"}
    experiments = {
        name: {"workload": "script", "settings": of_a_command(text)} for name, text in commands.items()
    }
    points = plan_config({"machine_card": False, "experiments": experiments}).points.values()
    assert [(point.nodes, point.is_remote) for point in points] == [(1, True), (2, True)]


@pytest.mark.parametrize("gpus", [0, 8])
def test_a_search_in_a_held_job_is_for_the_jobs_nodes(gpus, hold, monkeypatch):
    hold("n1", "n2")
    monkeypatch.setattr(slurm, "gpus_per_node", lambda partition: gpus)
    experiment = {"workload": "script", "settings": of_a_command("srun python a.py"), "search": "auto"}
    points = plan_config({"machine_card": False, "experiments": {"e": experiment}}).points.values()
    assert any(point.settings["precision"] == "tf32" for point in points) == bool(gpus)
    assert max(point.settings["loader_workers"] or 0 for point in points) == 8


def test_another_job_of_the_same_shape_resumes_and_a_smaller_one_is_refused(hold):
    hold("n1", "n2")
    first = point_of("torchrun --nnodes 2 a.py").id
    hold("n7", "n8")
    assert point_of("torchrun --nnodes 2 a.py").id == first
    hold("n7")
    with pytest.raises(InputError, match="needs 2 nodes, and this Slurm job has 1"):
        point_of("torchrun --nnodes 2 a.py")


@pytest.mark.parametrize(
    ("text", "uses_srun"),
    [
        ("ip=$(srun hostname)", True),
        ("cd x && time /usr/bin/srun python a.py", True),
        ("A=1 srun python a.py", True),
        ('LAUNCH="srun -l"', True),
        ("# srun python a.py\npython a.py --with srun", False),
    ],
)
def test_srun_is_found_in_a_script_that_another_one_starts(text, uses_srun):
    Path("outer.sh").write_text("./inner")
    Path("inner").write_text(f"#!/usr/bin/env bash\n{text}\n")
    assert CommandText(["bash", "outer.sh"], Path.cwd()).uses_srun == uses_srun


def test_the_node_that_only_lost_its_peer_is_not_blamed():
    logs = [Path("0.log"), Path("1.log")]
    logs[0].write_text(
        "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:1"
    )
    logs[1].write_text("KeyError: 'label'")
    ending = diagnosis.first_cause([Ending(0, 1), Ending(1, 1)], logs)
    failure, _ = diagnosis.diagnose(ending, [], logs, 60, are_nodes=True)
    assert failure.reason == "node 1: exit status 1: KeyError: 'label'"


def test_the_first_readings_of_all_nodes_come_first():
    logs = [Path("0.log"), Path("1.log")]
    logs[0].write_text("a\nlong\npreamble\nips: 1\nips: 10\n")
    logs[1].write_text("ips: 2\nips: 20\nips: 30\n")
    found = [line.removeprefix("ips: ") for line in node_logs.with_the_metric(logs, r"ips: (\d+)")]
    assert found == ["1", "2", "10", "20", "30"]


def test_a_network_disk_and_that_of_the_results_are_shared():
    table = (
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "2 1 0:40 / /my\\040home rw shared:5 - nfs4 head:/home rw\n"
        "3 1 0:20 / /dev/shm rw - tmpfs tmpfs rw\n"
        "4 1 8:17 / /export rw - xfs /dev/sdb1 rw\n"
        "5 1 8:17 /data /data rw - xfs /dev/sdb1 rw\n"
    )
    expected = {"/": False, "/my home": True, "/dev/shm": False, "/export": True, "/data": True}
    assert shared_by_mount_point(table, ["/export/me/results"]) == expected


def test_nodes_see_each_others_changes_only_on_the_disks_that_they_share():
    here = os.path.realpath(".")
    for folder in ("nfs", "ssd", "layers"):
        Path(folder).mkdir()
    mounts = {"/": False, f"{here}/nfs": True}
    first, second = (NodeLayers(f"{here}/layers/all", f"{here}/layers/{own}", mounts) for own in "ab")
    for folder in (".", "nfs", "ssd"):
        Path(first.slot(os.path.normpath(f"{here}/{folder}/new"))).touch()
    seen = [[each.is_visible(f"{here}/{name}/new") for name in ("nfs", "ssd")] for each in (first, second)]
    assert seen == [[True, True], [True, False]]
    assert second.is_untouched(f"{here}/ssd") and not second.is_untouched(here)
    assert not list(Path().glob("*/new"))
