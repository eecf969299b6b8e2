import pytest

from stepbench.errors import InputError
from stepbench.launch import slurm
from stepbench.records import Machine
from sweeps import TINY_BERT, plan_config, plan_experiment, run_job, shell, stepbench, write_config

MACHINES = {
    "old": {"partition": "a", "gpu_type": "mi250"},
    "new": {"partition": "b", "gpu_type": "mi308", "memory": "2G"},
}


def on_slurm(settings, workload="bert", machines=MACHINES):
    return {"machines": machines, "experiments": {"test": {"workload": workload, "settings": settings}}}


def test_a_run_asks_for_its_own_nodes_gpus_memory_and_time():
    plan = plan_config(on_slurm({"machine": "new", "devices": 4, "nodes": 2, "timeout": 600}))
    job = next(job for job in plan.jobs.values() if job.kind == "run")
    point = plan.points[job.point]
    asked = slurm.resources(point.allocation, point.nodes, slurm.minutes(point.timeout_s))
    expected = {"slurm_partition": "b", "gres": "gpu:mi308:4", "nodes": 2, "mem_mb": 2048, "runtime": 15}
    assert asked.items() >= expected.items()
    assert (point.ranks, point.settings["device"], point.settings["global_batch"]) == (8, "cuda", 64)


def test_ids_follow_the_partition_and_not_the_submit_host():
    def ids(machine, cpu):
        return set(plan_config(on_slurm({"machine": machine}), Machine(cpu=cpu, threads=1)).jobs)

    assert ids("old", "one login node") == ids("old", "another")
    assert ids("old", "one login node").isdisjoint(ids("new", "one login node"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs the setting `machine`"),
        ({"machine": "neww"}, "'neww' is not under `machines`"),
        ({"machine": "old", "hosts": ["a"]}, "`hosts` is for machines without Slurm"),
    ],
)
def test_an_unclear_place_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        plan_config(on_slurm(settings))


@pytest.mark.parametrize("hosts", [["-oProxyCommand=x"], "a, b", ["a", "a"]])
def test_only_host_names_reach_ssh(hosts):
    with pytest.raises(InputError, match="hosts"):
        plan_experiment(settings={"hosts": hosts})


def test_two_nodes_are_unsupported_on_one_machine():
    result = run_job(plan_experiment(settings=TINY_BERT | {"nodes": 2, "data": "synthetic"})).result
    assert result.status == "unsupported" and "nodes" in result.reason


def test_machines_never_run_on_the_submit_host():
    write_config(on_slurm(shell("echo ips: 5"), "command", {"only": {"partition": "a"}}))
    done = stepbench("run", "sweep.yaml")
    assert done.returncode and "add `--profile slurm`" in done.stdout


@pytest.mark.parametrize(
    ("offers", "gpus"),
    [(["gpu:a100:8(S:0-1),nic:2", "(null)", "gpu:4"], 4), (["gpu:1g.5gb:7,gpu:a100:1"], 8), (["(null)"], 0)],
)
def test_a_script_asks_for_the_gpus_of_a_node(offers, gpus, monkeypatch):
    monkeypatch.setattr(slurm.shutil, "which", lambda name: name)
    monkeypatch.setattr(slurm, "_of_partition", lambda *_: [[each] for each in offers])
    (point,) = plan_config(on_slurm({"command": ["./train"]}, "script", {"m": {}})).points.values()
    assert point.allocation.gpus == gpus
