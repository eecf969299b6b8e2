"""Stands in for `srun` inside a run. Slurm's daemon would start the tasks, outside the guard on files.

The run's command starts on each of its nodes, so each stand-in starts only the tasks of its own node, as its
children, and gives them the variables that Slurm would. It uses only the standard library, to start quickly.
"""

import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import PurePath

from stepbench.errors import InputError
from stepbench.worker.placement import Placement, contradiction

_SHORT = {
    **dict(N="nodes", n="ntasks", c="cpus-per-task", w="nodelist", D="chdir", G="gpus", m="distribution"),
    **dict(o="output", e="error", J="job-name", W="wait", t="time", A="account", p="partition"),
    **dict(l="label", u="unbuffered", v="verbose", Q="quiet", K="kill-on-bad-exit", V="version"),
}
_FLAGS = {"label", "unbuffered", "verbose", "quiet", "kill-on-bad-exit", "overlap", "whole", "version"}
_FLAGS |= {"exclusive", "exact"}
"""These take no value, or only one that is joined to them."""
_FOLLOWED = {"nodes", "ntasks", "ntasks-per-node", "chdir", "export", "mpi"}
_FOLLOWED |= {"gres", "gpus", "gpus-per-node", "gpus-per-task"}
_WITHOUT_BEARING = {"output", "error", "open-mode", "job-name", "jobid", "wait", "time", "account"}
_NOT_APPLIED = {"cpus-per-task", "cpu-bind", "mem-bind", "hint", "threads-per-core", "distribution"}
_NOT_APPLIED |= {"mem", "mem-per-cpu", "mem-per-gpu", "cpus-per-gpu", "partition", "nodelist"}
_VISIBLE = ("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
"""Slurm lists a step's GPUs in these. On ROCm the later ones count within the first."""
NEEDS_NODES = (
    "`srun` needs nodes to run on; start stepbench under `salloc` or in an sbatch file, or run a config with "
    "`--profile slurm`"
)


@dataclass(frozen=True)
class Step:
    """Describes one call of `srun`."""

    options: dict[str, str]
    """Holds the options by their long names."""
    command: list[str]

    def count(self, name: str) -> int | None:
        """Gives the number at the end of an option, as in `2`, `1-2` or `gpu:a100:2`."""
        if (text := self.options.get(name)) is None:
            return None
        if not (found := re.fullmatch(r"(?:.*[:-])?([1-9]\d*)", text)):
            raise InputError(f"srun's `--{name}` needs a number above 0")
        return int(found[1])

    def nodes(self, in_the_job: int) -> int:
        """Gives the number of nodes that it asks for. Slurm takes no more of them than there are tasks."""
        nodes, tasks = self.count("nodes") or in_the_job, self.count("ntasks")
        if tasks and (each := self.count("ntasks-per-node")) and "nodes" not in self.options:
            return -(-tasks // each)
        return min(nodes, tasks or nodes)

    def tasks_per_node(self, nodes: int, usual: int) -> int:
        if not (tasks := self.count("ntasks")):
            return self.count("ntasks-per-node") or usual
        if tasks % nodes:
            raise InputError(f"srun's {tasks} tasks cannot be divided evenly among {nodes} nodes")
        return tasks // nodes


def split(words: list[str]) -> Step:
    """Reads the options of `srun` or `sbatch`. One that is unknown is taken to have a value."""
    options, rest = dict[str, str](), list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            name, has_value = re.sub("^tasks", "ntasks", name.replace("_", "-")), "=" in word
        else:
            name, value = _SHORT.get(word[1:2], word[1:2]), word[2:]
            if name in _FLAGS and value.isalpha():  # Several are joined, as in `-ul`.
                rest.insert(0, f"-{value}")
            has_value = bool(value)
        options[name] = value if has_value or name in _FLAGS or not rest else rest.pop(0)
    return Step(options, rest)


def parse(words: list[str]) -> Step:
    """Reads the arguments of `srun`, and refuses what only Slurm itself can do."""
    step = split(words)
    unknown = sorted(step.options.keys() - _FLAGS - _FOLLOWED - _WITHOUT_BEARING - _NOT_APPLIED)
    if step.options.get("mpi", "none") != "none":
        unknown.append("mpi")
    if step.options.get("export", "ALL").partition(",")[0].upper() != "ALL":
        unknown.append("export")
    if unknown:
        raise InputError(
            f"stepbench starts srun's tasks itself, to keep them under its guard on files, and cannot follow "
            f"`{'-' if len(unknown[0]) == 1 else '--'}{unknown[0]}`; leave that out of the command"
        )
    if not step.command and "version" not in step.options:
        raise InputError("`srun` names no program")
    return step


def environments(step: Step, here: Placement, env: dict[str, str]) -> list[dict[str, str]]:
    """Gives the variables of each task that a step has on this node."""
    if not here.is_compute_node:
        raise InputError(NEEDS_NODES)
    if (nodes := step.nodes(here.nodes)) > here.nodes:
        raise InputError(contradiction("its `srun`", nodes, here.nodes))
    count, node = step.tasks_per_node(nodes, here.tasks_per_node), here.node
    if nodes < here.nodes:  # Like a line without `srun`, it runs on each node. It must not train.
        here, node = replace(here, step_nodes=nodes), 0
    exported = (each.partition("=") for each in step.options.get("export", "").split(","))
    env = env | {name: value for name, has_value, value in exported if has_value} | here.variables()
    shared = dict(NNODES=nodes, STEP_NUM_NODES=nodes, NODEID=node, NTASKS_PER_NODE=count)
    shared |= dict.fromkeys(["NTASKS", "NPROCS", "STEP_NUM_TASKS"], nodes * count)
    env |= {f"SLURM_{name}": str(value) for name, value in shared.items()}
    env |= dict.fromkeys(["SLURM_TASKS_PER_NODE", "SLURM_STEP_TASKS_PER_NODE"], f"{count}(x{nodes})")
    env["SLURM_GTIDS"] = ",".join(str(node * count + task) for task in range(count))
    if cpus := step.count("cpus-per-task"):
        env["SLURM_CPUS_PER_TASK"] = str(cpus)
    if count > 1 and env.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        env["SLURM_JOB_NAME"] = "stepbench"  # Under those names each task of Lightning would start all ranks.
    return [
        env
        | {"SLURM_PROCID": str(node * count + task), "SLURM_LOCALID": str(task)}
        | _gpus_of(task, step, nodes, env)
        for task in range(count)
    ]


def _gpus_of(task: int, step: Step, nodes: int, env: dict[str, str]) -> dict[str, str]:
    """Gives the variables that leave a task only the GPUs that the step asks for."""
    of_the_job = Step(
        {"gpus-per-task": env["SLURM_GPUS_PER_TASK"]} if "SLURM_GPUS_PER_TASK" in env else {}, []
    )
    each = step.count("gpus-per-task") or of_the_job.count("gpus-per-task")
    gres = step.count("gres") if re.fullmatch(r"gpu:[^,]*\d", step.options.get("gres", "")) else None
    count = each or gres or step.count("gpus-per-node") or (step.count("gpus") or 0) // nodes
    if not count:
        return {}
    names = [name for name in _VISIBLE if name in env]
    # Without a list, as on a host that is reached over ssh, all of the node's GPUs are the run's.
    gpus = env[names[0]].split(",") if names else list(map(str, range(count * (task + 1))))
    first = task * count if each else 0
    if len(own := gpus[first : first + count]) < count:
        raise InputError(f"its `srun` needs {first + count} GPUs on each node, and the job has {len(gpus)}")
    within = dict.fromkeys(names[1:], ",".join(map(str, range(count)))) if _VISIBLE[0] in names else {}
    return dict.fromkeys(names or ["CUDA_VISIBLE_DEVICES"], ",".join(own)) | within


def notes(step: Step, here: Placement) -> list[str]:
    """Says where the step differs from one that Slurm runs."""
    if PurePath(step.command[0]).name == "hostname":  # It finds an address, which is replaced by ours.
        return []
    found = []
    if names := sorted(step.options.keys() & _NOT_APPLIED):
        options = ", ".join(f"`--{name}`" for name in names)
        found.append(f"srun's {options} did not act: its tasks shared all that the job has on each node")
    if step.nodes(here.nodes) < here.nodes:
        found.append("an `srun` for fewer nodes than the run has was carried out on each of them")
    return found


def _run(step: Step, envs: list[dict[str, str]]) -> int:
    """Runs the tasks, and gives the exit status of the first that fails. That ends the others."""
    started = [subprocess.Popen(step.command, env=env, cwd=step.options.get("chdir")) for env in envs]
    tasks = {task.pid: task for task in started}
    while tasks:
        pid, status = os.wait()
        tasks.pop(pid, None)
        if code := os.waitstatus_to_exitcode(status):
            for task in tasks.values():
                task.kill()
            return code if code > 0 else 128 - code
    return 0


def main() -> None:
    here = Placement.from_environment()
    try:
        step = parse(sys.argv[1:])
        if "version" in step.options:
            print("stepbench's stand-in for srun")
            return
        envs = environments(step, here, dict(os.environ))
    except InputError as error:
        here.refuse(str(error))
    for text in notes(step, here):
        here.note(text)
    try:
        sys.exit(_run(step, envs))
    except OSError as error:
        sys.exit(f"srun: error: cannot start {step.command[0]}: {error.strerror}")
