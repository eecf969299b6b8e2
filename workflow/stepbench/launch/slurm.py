"""Words a job's request to Slurm, and reads what Slurm's own commands say."""

import math
import os
import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass

from stepbench.errors import InputError, Unsupported
from stepbench.records import Allocation, Point

RESOURCES = (
    *("slurm_partition", "slurm_account", "constraint", "slurm_extra", "nodes", "tasks", "tasks_per_gpu"),
    *("mpi", "cpus_per_task", "gres", "mem_mb", "runtime"),
)
"""Lists a job's resources, as snakemake-executor-plugin-slurm names them."""
_SPARE_MINUTES = 5
_GPUS = re.compile(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])")
"""Matches each count in a node's generic resources, as in `gpu:a100:8(S:0-1),nic:2`."""
OF_OUR_TASK = re.compile(
    r"SLURM_(NTASKS.*|NPROCS|PROCID|LOCALID|NODEID|GTIDS|(STEP_)?TASKS_PER_NODE)|PMIX?_.*"
)
"""Matches what srun tells our one task on a node. Lightning would take it for the number of its ranks."""
_OF_THE_JOBS_TASKS = re.compile(r"(SLURM|SRUN)_(NTASKS.*|NPROCS|GPUS|\w+_PER_TASK|(CPU|MEM|GPU|TRES)_BIND.*)")
"""Matches how the user's job is to be divided among tasks. srun would give our one task only such a share."""
_NO_SUCH_HARDWARE = re.compile(
    "node configuration is not available|Node count specification invalid|Invalid generic resource"
    "|More processors requested"
)


@dataclass(frozen=True)
class HeldJob:
    """Describes the job in which the sweep was started, as by `salloc` or from an sbatch file."""

    nodes: list[str]
    partition: str
    cores: int
    """Counts the cores that it has on each node."""
    share: list[object]
    """Says what it has of each node, and how it divides that. Another job with the same can go on."""


def minutes(seconds: float) -> int:
    return math.ceil(seconds / 60) + _SPARE_MINUTES


def granted_minutes(allocation: Allocation, nodes: int, least: int, wanted: int) -> int:
    """Halves the time until the partition and the account allow it. `least` is known to be allowed."""
    while wanted > least:
        with suppress(InputError):
            refusal(allocation, nodes, wanted)
            break
        wanted = max(least, wanted // 2)
    return wanted


def resources(allocation: Allocation, nodes: int, minutes: int) -> dict[str, int | str | None]:
    return {
        "slurm_partition": allocation.partition,
        "slurm_account": allocation.account,
        "constraint": allocation.constraint,
        "slurm_extra": "--exclusive",
        "nodes": nodes,
        "tasks": nodes,
        "tasks_per_gpu": 0,
        # With this key the plugin leaves srun to us. It refuses a value for it on one node.
        "mpi": "srun" if nodes > 1 else "",
        "cpus_per_task": -1,  # no number, which on an exclusive node means all
        "gres": _gres(allocation),
        "mem_mb": allocation.memory_mb,
        "runtime": minutes,
    }


def refusal(allocation: Allocation, nodes: int, minutes: int) -> str | None:
    """Says why the cluster has no such nodes. Any other objection, such as a wrong account, is raised."""
    options = {
        "partition": allocation.partition,
        "account": allocation.account,
        "constraint": allocation.constraint,
        "gres": _gres(allocation),
        "nodes": nodes,
        "mem": allocation.memory_mb,
        "time": minutes,
    }
    asked = [f"--{name}={value}" for name, value in options.items() if value is not None]
    answer = _ask("sbatch", "--test-only", "--exclusive", *asked, "--wrap=true")
    if not answer.returncode:
        return _past_limits(allocation.partition, nodes, minutes)
    said = f"Slurm refuses `{shlex.join(asked)}`: {' '.join(answer.stderr.split())}"
    if not _NO_SUCH_HARDWARE.search(said):
        raise InputError(said + ("; lower `timeout`" if "time limit" in said else ""))
    return said


def gpus_per_node(partition: str | None) -> int | None:
    """Gives the GPUs that each GPU node of a partition has, at least. It gives None away from the cluster."""
    if not shutil.which("sinfo"):
        return None
    offers = [row[0] for row in _of_partition(partition, "%G")]
    counts = (sum(map(int, _GPUS.findall(offer))) for offer in offers)
    return min(filter(None, counts), default=0) if offers else None


def ask_for_whole_memory() -> None:
    """Makes all of a node's memory the default of our jobs. The plugin drops `mem_mb: 0`, which says that."""
    os.environ["SBATCH_MEM_PER_NODE"] = "0"


def node_commands(count: int) -> dict[str, list[str]]:
    """Gives for each node of this job the prefix that runs a command there, with all of the node."""
    if not is_in_a_job():
        raise InputError(
            "this run belongs on a Slurm partition; start the command under `salloc --exclusive`"
        )
    if len(names := _nodes_of_this_job()) < count:
        raise Unsupported(f"needs {count} nodes, and the Slurm job has {len(names)}")
    options = ["--nodes=1", "--ntasks=1", "--overlap", "--whole", "--cpu-bind=none", "--export=ALL"]
    unset = [f"--unset={name}" for name in os.environ if _OF_THE_JOBS_TASKS.fullmatch(name)]
    return {name: ["env", *unset, "srun", *options, f"--nodelist={name}"] for name in names[:count]}


def runs(point: Point) -> bool:
    """Says whether a point runs on Slurm's nodes, in a job of ours or of the user's."""
    return point.is_remote and not point.ours("hosts")


def is_in_a_job() -> bool:
    return "SLURM_JOB_ID" in os.environ


def is_the_jobs_only_node() -> bool:
    return "SLURMD_NODENAME" in os.environ and os.environ.get("SLURM_JOB_NUM_NODES") == "1"


def held_job() -> HeldJob:
    nodes = _nodes_of_this_job()
    partition, cpus, *more = _of_this_job("%P %C %b %f").split()
    gpus = (os.environ.get(f"SLURM_GPUS{name}") for name in ("", "_PER_NODE", "_PER_TASK"))
    cores = int(cpus) // len(nodes)
    return HeldJob(nodes, partition, cores, [partition, cores, *more, *gpus, tasks_per_node()])


def job_variables() -> dict[str, str]:
    """Gives the variables that describe this job as a whole. A step has its own in their place."""
    whole = ("SLURM_JOB_NUM_NODES", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    return {
        name: value
        for name, value in os.environ.items()
        if name in whole or (_OF_THE_JOBS_TASKS.fullmatch(name) and "_BIND" not in name)
    }


def tasks_per_node() -> int | None:
    """Gives the number of tasks that this job asked for on each node, if it did."""
    if count := os.environ.get("SLURM_NTASKS_PER_NODE"):
        return int(count)
    if count := os.environ.get("SLURM_NTASKS"):
        return max(1, int(count) // int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    return None


def job_is_ending() -> bool:
    """Says whether this job is ending, as when cancelled or pre-empted. Its ranks may notice that first."""
    return is_in_a_job() and _of_this_job("%T") != "RUNNING"


def _nodes_of_this_job() -> list[str]:
    if not (listed := _of_this_job("%N")):
        raise InputError(f"Slurm lists no nodes of job {os.environ['SLURM_JOB_ID']}, which may have ended")
    return _ask("scontrol", "show", "hostnames", listed).stdout.split()


def _past_limits(partition: str | None, nodes: int, minutes: int) -> str | None:
    """Checks a partition's limits. Without EnforcePartLimits, Slurm takes such a job and never starts it."""
    for time_limit, sizes in _of_partition(partition, "%l %s")[:1]:
        if limit := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", time_limit):
            days, hours, rest = (int(part or 0) for part in limit.groups())
            if minutes > (allowed := (24 * days + hours) * 60 + rest):
                raise InputError(
                    f"a job asks for {minutes} minutes, and its partition allows {allowed}; lower `timeout`"
                )
        bounds = sizes.replace("infinite", "inf").split("-")
        if not float(bounds[0]) <= nodes <= float(bounds[-1]):
            return f"Slurm refuses `--nodes={nodes}`: the partition takes jobs of {sizes} nodes"
    return None


def _of_partition(partition: str | None, fields: str) -> list[list[str]]:
    named = [f"--partition={partition}"] if partition else []
    answer = _ask("sinfo", "--noheader", "--noconvert", f"--format=%P {fields}", *named)
    rows = [line.split() for line in answer.stdout.splitlines()]
    return [row[1:] for row in rows if partition or row[0].endswith("*")]


def _gres(allocation: Allocation) -> str | None:
    kind = f":{allocation.gpu_type}" if allocation.gpu_type else ""
    return f"gpu{kind}:{allocation.gpus}" if allocation.gpus else None


def _of_this_job(field: str) -> str:
    return _ask(
        "squeue", "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}", f"--format={field}"
    ).stdout.strip()


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    if not shutil.which(command[0]):
        raise InputError(f"Slurm's {command[0]} is not on PATH; start the sweep on a submit host")
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
