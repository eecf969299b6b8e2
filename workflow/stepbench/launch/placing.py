"""Tells a user's command its place among a run's nodes, and puts our stand-in for `srun` on its PATH."""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from stepbench import programs
from stepbench.launch import slurm
from stepbench.launch.command_text import CommandText
from stepbench.processes.ranks import Launch
from stepbench.records import Point, Request
from stepbench.store.installation import PACKAGE
from stepbench.worker.attach.launchers import HOOKS_LAUNCHERS
from stepbench.worker.placement import Placement

_STAND_IN = "import sys; sys.path.append(sys.argv.pop(1)); from stepbench.processes import srun; srun.main()"


def placed(launch: Launch, request: Request, node: int, meeting: dict[str, str], scratch: Path) -> Launch:
    """`meeting` has the variables that say where several nodes meet."""
    point, has_worker = request.point, programs.of(request.point).has_worker
    text = CommandText(point.argv, Path(request.cwd))
    placement = Placement(
        str(scratch),
        node,
        point.nodes,
        point.env.get("MASTER_ADDR") or meeting.get("MASTER_ADDR", ""),
        int(meeting.get("MASTER_PORT", 0)),
        _tasks_per_node(point, text),
        point.is_remote or slurm.is_the_jobs_only_node(),
    )
    env = launch.env | placement.variables()
    if slurm.runs(point) or (point.is_remote and text.is_for_slurm):
        env |= _of_slurm(placement, text)
    if point.nodes > 1 and not has_worker:
        env[HOOKS_LAUNCHERS] = "1"
    # Slurm's own may start the tasks of a command that needs nothing of ours in them.
    if request.layers or has_worker or point.nodes > 1:
        env["PATH"] = _with_the_stand_in(env.get("PATH", os.defpath), scratch, text.uses_srun)
    return replace(launch, env=env)


def sentences(scratch: Path, name: str) -> list[str]:
    """Reads one of the files that a `Placement` writes."""
    with suppress(FileNotFoundError):
        return list(dict.fromkeys((scratch / name).read_text(errors="replace").splitlines()))
    return []


def _tasks_per_node(point: Point, text: CommandText) -> int:
    """The job that the user holds decides, as it does for `bash job.sh`, and else the `#SBATCH` lines."""
    if not (point.allocation or point.ours("hosts")) and (count := slurm.tasks_per_node()):
        return count
    asked = text.directives()
    if not text.uses_srun:
        return 1
    tasks, nodes = asked.count("ntasks") or 1, asked.count("nodes") or point.nodes
    return asked.count("ntasks-per-node") or max(1, tasks // nodes)


def _of_slurm(placement: Placement, text: CommandText) -> dict[str, str]:
    """Gives the variables from which sbatch files work out their launcher's options."""
    found = dict.fromkeys(["NNODES", "JOB_NUM_NODES"], placement.nodes) | {"NODEID": placement.node}
    if text.uses_srun:  # Without it, Lightning would take these for a sign that its ranks are started.
        found["NTASKS_PER_NODE"] = placement.tasks_per_node
        found |= dict.fromkeys(["NTASKS", "NPROCS"], placement.nodes * placement.tasks_per_node)
    if placement.nodes > 1:
        found["PROCID"] = placement.node
    return {f"SLURM_{name}": str(value) for name, value in found.items()}


def _with_the_stand_in(path: str, scratch: Path, is_needed: bool) -> str:
    """Gives a PATH on which it comes just before Slurm's own `srun`."""
    folders = path.split(os.pathsep)
    with_srun = [place for place, folder in enumerate(folders) if shutil.which("srun", path=folder)]
    if not (with_srun or is_needed):
        return path
    (stand_in := scratch / "bin" / "srun").parent.mkdir(exist_ok=True)
    command = shlex.join([sys.executable, "-I", "-S", "-c", _STAND_IN, str(PACKAGE.parent)])
    stand_in.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    stand_in.chmod(0o700)
    folders.insert(min(with_srun, default=len(folders)), str(stand_in.parent))
    return os.pathsep.join(folders)
