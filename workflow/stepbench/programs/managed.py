"""A workload whose ranks stepbench starts and whose steps it takes: a built-in one, or a user's class."""

import re
import statistics
import sys
from pathlib import Path

import msgspec

from stepbench import records, switches, workloads
from stepbench.errors import InputError
from stepbench.processes.ranks import Launch
from stepbench.programs import worker_reports
from stepbench.programs.base import Loaded, NodeResources, Outcome, Program
from stepbench.records import Machine, Request, Values
from stepbench.settings.spec import TaskSettings
from stepbench.settings.training import TrainingSettings
from stepbench.store import log_path
from stepbench.store.installation import PACKAGE
from stepbench.switches.base import BaseSwitch
from stepbench.worker.context import SCRATCH
from stepbench.worker.protocol import WORKER_REQUEST
from stepbench.workloads.own import OwnWorkload

RANK_PROGRAM = [sys.executable, "-P", "-m", "stepbench.rank"]
_ELSEWHERE = PACKAGE / "rank" / "elsewhere.py"
_OVERRIDES_ACCELERATE = re.compile(r"(ACCELERATE|FSDP|PMI|OMPI_COMM_WORLD|MV2_COMM_WORLD)_.*|MPI_LOCAL.*")


class ManagedProgram(Program):
    has_worker = True

    @classmethod
    def task(cls, workload: str) -> str:
        return workloads.task_reference(workload)

    def card_settings(self, here: Machine) -> Values:
        names = ["device", "machine", "hosts", "devices"]
        if self.point.nodes > 1:
            names.append("nodes")
        return {name: value for name in names if (value := self.point.ours(name))}

    def launches(
        self, request: Request, env: dict[str, str], by_rank: dict[int, dict[str, str]], given: NodeResources
    ) -> dict[int, Launch]:
        """Started directly, ranks cost seconds less than under torchrun, and each has its own exit status."""
        point, asked = self.point, worker_reports.worker_request(request, given.scratch, given.profiler)
        env = {name: value for name, value in env.items() if not _OVERRIDES_ACCELERATE.fullmatch(name)}
        env |= {SCRATCH: str(given.scratch), WORKER_REQUEST: msgspec.json.encode(asked).decode()}
        records.save(file := given.scratch / "request.json", request)
        argv = [point.interpreter.path, "-P", str(_ELSEWHERE)] if point.interpreter else RANK_PROGRAM
        return {
            rank: Launch(
                [*argv, str(file)],
                env | own | point.env,
                Path(request.cwd),
                log_path(Path(request.folder), rank),
                dumps_stack=True,
            )
            for rank, own in by_rank.items()
        }

    def collect(self, request: Request, outcome: Outcome) -> None:
        if (count := len(outcome.workers)) < self.point.ranks:
            raise InputError(f"only {count} of {self.point.ranks} ranks reported, though all exited with 0")
        outcome.ranks = worker_reports.rank_reports(outcome.workers)
        if saves_s := outcome.ranks[0].checkpoints_s:
            each_ms = 1000 * statistics.fmean(saves_s)
            outcome.ranks[0].chores_ms["saving"] = each_ms / self.point.ours("checkpoint_every")

    def offered_switches(self) -> tuple[BaseSwitch, ...]:
        return tuple(switch for switch in switches.every() if switch.scope != "scripts")

    def changeable_settings(self) -> Values:
        return self.point.settings


class ClassProgram(ManagedProgram):
    runs_users_code = defines_settings = True

    @classmethod
    def load(cls, workload: str, folder: Path) -> Loaded:
        own = OwnWorkload.named(workload, folder)
        return Loaded(own.name, own.settings_class(), own.packages, own.files)

    @classmethod
    def task(cls, workload: str) -> str:
        return ""

    def base_settings(self) -> type[TaskSettings]:
        return TrainingSettings

    def opaque_settings(self) -> set[str]:
        added = self.point.settings.keys() - TrainingSettings.model_fields.keys()
        return {"env", *added, *self.point.shadowed}
