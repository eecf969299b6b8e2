"""A pod or a Slurm job sees a large host, and may use only a part of it."""

import os
from pathlib import Path

import pytest

from stepbench.backends import host
from stepbench.hardware.machine import probe
from sweeps import plan_experiment, run_job, shell

GIB = 2**30
POD = {
    "proc/self/cgroup": "0::/\n",
    "proc/self/mountinfo": "30 20 0:26 / HERE/groups rw - cgroup2 cgroup rw,nsdelegate\n",
    "groups/cpu.max": "450000 100000\n",
    "groups/memory.max": f"{8 * GIB}\n",
    "groups/memory.stat": f"anon {GIB}\nfile {5 * GIB}\nshmem {GIB}\n",
}
SLURM_JOB = POD | {
    "proc/self/cgroup": "0::/job_7/step_0\n",
    "groups/cpu.max": "max 100000\n",
    "groups/memory.max": "max\n",
    "groups/job_7/step_0/memory.max": "max\n",
    **{name.replace("groups", "groups/job_7"): text for name, text in POD.items() if "groups" in name},
}
DOCKER_ON_VERSION_1 = {
    "proc/self/cgroup": "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/\n",
    "proc/self/mountinfo": "31 20 0:27 /docker/1f HERE/memory ro master:9 - cgroup cgroup rw,memory\n"
    "32 20 0:28 /docker/1f HERE/cpu ro - cgroup cgroup rw,cpu,cpuacct\n",
    "cpu/cpu.cfs_quota_us": "400000\n",
    "cpu/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": f"{8 * GIB}\n",
    "memory/memory.stat": f"rss 0\ntotal_cache {5 * GIB}\ntotal_rss {GIB}\ntotal_shmem {GIB}\n",
}


@pytest.fixture
def inside(monkeypatch):
    """Puts this process on a host with 64 cores and 500 GiB, of which 400 are free."""

    def lay_out(files):
        meminfo = {"proc/meminfo": f"MemTotal: {500 * 2**20} kB\nMemAvailable: {400 * 2**20} kB\n"}
        for name, text in (files | meminfo).items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text.replace("HERE", str(Path.cwd())))
        monkeypatch.setattr(host, "_PROC", Path("proc").absolute())
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        host.memory_limits.cache_clear()

    yield lay_out
    host.memory_limits.cache_clear()


@pytest.mark.parametrize("files", [POD, SLURM_JOB, DOCKER_ON_VERSION_1], ids=["pod", "slurm", "docker"])
def test_cores_and_memory_are_those_of_the_tightest_control_group(inside, files):
    inside(files)
    assert (probe().threads, host.free_memory_mb()) == (4, 6 * 1024)


def test_without_limits_they_are_the_hosts(inside):
    inside(DOCKER_ON_VERSION_1 | {"cpu/cpu.cfs_quota_us": "-1\n", "memory/memory.limit_in_bytes": f"{2**63}"})
    assert (host.cores(), host.free_memory_mb(), host.memory_limits()) == (64, 400 * 1024, [])


def test_a_run_is_ended_before_it_fills_the_pod(inside):
    inside(POD)
    fills = f"echo anon {8 * GIB - 2**20} > full; mv full groups/memory.stat; sleep 60"
    result = run_job(plan_experiment("command", settings=shell(fills, writes="."))).result
    assert (result.status, result.reason) == (
        "oom",
        "it nearly filled the 8,192 MiB of this container or job",
    )
