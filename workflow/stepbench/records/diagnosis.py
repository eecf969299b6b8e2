"""Where a script's time goes, as the first launch of `stepbench profile` has found it."""

from msgspec import Struct

from stepbench.records.files import Stored
from stepbench.records.survey import ChoreKind
from stepbench.worker.diagnosis.protocol import GraphBreak, Line, Phase


class Part(Struct):
    """Describes a part of the mean step."""

    kind: Phase | ChoreKind
    ms: float
    readings_ms: list[float]
    """Holds separate estimates of `ms`, from stretches of the run or from each time that a chore came."""
    line: Line | None = None


class Diagnosis(Stored):
    phases: list[Part]
    chores: list[Part]
    """These two add up to the whole step."""
    lines: list[Part]
    """Lists the user's lines that take most of the plain step."""
    layers_ms: dict[str, float]
    """Divides the forward pass among the classes of its modules."""
    loader_workers: int
    slow_rank: int | None = None
    """Names the rank that the others wait for, if one stands out. The parts are then its own."""
    operators: list[str] = []
    has_loader: bool = False
    graph_breaks: list[GraphBreak] = []
    between_graphs_ms: float = 0

    @property
    def plain_ms(self) -> float:
        return sum(each.ms for each in self.phases)

    @property
    def whole_ms(self) -> float:
        return self.plain_ms + sum(each.ms for each in self.chores)

    def part(self, kind: Phase | ChoreKind) -> Part:
        return next((each for each in (*self.phases, *self.chores) if each.kind == kind), Part(kind, 0, []))
