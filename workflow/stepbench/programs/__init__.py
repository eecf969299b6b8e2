"""The kinds of program that a point can be. No code outside this package asks which kind it has."""

from stepbench.programs.base import Program
from stepbench.programs.command import CommandProgram
from stepbench.programs.fake import FakeProgram
from stepbench.programs.managed import ClassProgram, ManagedProgram
from stepbench.programs.script import ScriptProgram
from stepbench.records import Point
from stepbench.workloads.own import is_own

_KINDS: dict[str, type[Program]] = {
    "script": ScriptProgram,
    "command": CommandProgram,
    "fake": FakeProgram,
    "import": Program,
}


def kind(workload: str) -> type[Program]:
    return ClassProgram if is_own(workload) else _KINDS.get(workload, ManagedProgram)


def of(point: Point) -> Program:
    return kind(point.workload)(point)
