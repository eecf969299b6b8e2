"""Handles one profiler pass on one node: picks the tool, wraps each rank, and keeps the raw files."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from stepbench import programs
from stepbench.errors import Unsupported
from stepbench.hardware import profilers
from stepbench.passes.profile import capture_folder, raw_files
from stepbench.processes.ranks import Launch
from stepbench.readers.log_lines import last_lines
from stepbench.readers.profiles.reports import make_portable
from stepbench.records import Machine, Request
from stepbench.store import log_path
from stepbench.worker.protocol import WORKER_REQUEST

_ONLY_FOR_THE_PROGRAM = (WORKER_REQUEST, "PYTHONPATH")
"""The first tells the program's processes from the tool's. The second would break ncu's own Python."""


@dataclass(frozen=True)
class Capture:
    profiler: str
    why: str
    """Says which profiler `auto` took, and why."""
    request: Request
    scratch: Path
    """The tools write here, since they would expand a % in the attempt's path, or split it at a space."""

    @classmethod
    def of(cls, request: Request, machine: Machine, scratch: Path) -> "Capture | None":
        if not (name := request.job.profiler):
            return None
        why = request.job.note
        if name == "auto":
            name, why = profilers.choose(machine, request.point.uses_gpus(machine))
        if name == "torch" and not programs.of(request.point).has_worker:
            raise Unsupported(f"{why}, and torch's profiler cannot look inside another program")
        if name != "torch" and (objection := profilers.objection(name, machine)):
            raise Unsupported(objection)
        return cls(name, why, request, scratch)

    @property
    def software(self) -> dict[str, str]:
        return {} if self.profiler == "torch" else {self.profiler: profilers.version(self.profiler)}

    def wrapped(self, launch: Launch, rank: int) -> Launch:
        if self.profiler == "torch":
            return launch
        env = dict(launch.env)
        (out := capture_folder(self.scratch, rank, self.profiler)).mkdir()
        # With this, torch's own profiler claims the device's tracing as soon as torch is imported.
        env.pop("KINETO_USE_DAEMON", None)
        own = [f"{name}={env.pop(name)}" for name in _ONLY_FOR_THE_PROGRAM if name in env]
        prefix = ["env", *own] if own else []
        is_marked = programs.of(self.request.point).has_worker
        argv, variables = profilers.wrap(self.profiler, [*prefix, *launch.argv], out, is_marked)
        return replace(launch, argv=argv, env=env | variables, dumps_stack=False)

    def keep(self, ranks: list[int]) -> None:
        folder = Path(self.request.folder)
        for rank in ranks:
            if (out := capture_folder(self.scratch, rank, self.profiler)).is_dir() and any(out.iterdir()):
                shutil.move(out, capture_folder(folder, rank, self.profiler))
            for file in raw_files(folder, rank, self.profiler):
                make_portable(file, self.profiler)
        # Some refusals show only once the tool meets the GPU.
        for log in (log_path(folder, rank) for rank in ranks):
            if log.exists() and (line := profilers.refusal(last_lines(log))):
                raise Unsupported(f"{self.profiler} was refused: {line.strip()}")
