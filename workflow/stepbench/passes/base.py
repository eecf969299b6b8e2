"""Defines `Pass`, the base class of every kind of job, and what a pass is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from stepbench.programs.base import Outcome
from stepbench.records import (
    Job,
    Machine,
    Plan,
    Point,
    Request,
    Result,
)
from stepbench.settings.spec import Spec
from stepbench.store import Attempt
from stepbench.worker.channel import LauncherChannel
from stepbench.worker.context import Context

Rule = Literal["prepare", "measure", "parity", "profile", "parse"]


@dataclass(frozen=True)
class PlanContext:
    """Holds what an experiment asks for one of its points."""

    point: Point
    spec: Spec
    machine: Machine
    repeats: int
    profilers: list[str]
    checks_parity: bool
    stand_in: Point | None
    """Is the point's work under the baseline's switches, where no point of the experiment has that."""
    answers: dict[str, Any]
    needs: dict[str, str] = field(default_factory=dict)
    """Holds the point's earlier jobs, by what they give."""

    def once(self, ask: Callable[..., Any], *arguments: object) -> Any:
        """Calls `ask` once for the whole plan, as for a question that starts a program."""
        if (key := repr((ask, arguments))) not in self.answers:
            self.answers[key] = ask(*arguments)
        return self.answers[key]


@dataclass(frozen=True)
class Rank:
    """Gives a pass what it needs in one of our own ranks."""

    request: Request
    channel: LauncherChannel
    context: Context
    build: Callable[..., Any]
    """Builds the workload's engine. A trainer takes switches to apply in place of the point's."""
    measure: Callable[[Callable[[], Any]], None]
    """Builds an engine with that function, and lets it drive the worker's task."""

    @property
    def folder(self) -> Path:
        return Path(self.request.folder)


class Pass:
    kind: ClassVar[str]
    rule: ClassVar[Rule | None] = None
    """Names the Snakemake rule that runs its planned jobs. Without one, other jobs start it as needed."""
    task: ClassVar[str] = ""
    """Names the function of `worker.tasks` that does its work."""
    gives: ClassVar[str] = ""
    """Gives the name under which the point's later jobs find its files."""
    is_run: ClassVar[bool] = False
    """Its figures are the point's."""
    is_optional: ClassVar[bool] = False
    """Its failure alone does not fail the sweep."""
    is_capped: ClassVar[bool] = False
    """`memory_limit` holds for it."""
    reads_checkpoint: ClassVar[bool] = False
    writes_checkpoint: ClassVar[bool] = False
    looks_ahead: ClassVar[bool] = False
    """It follows a script as far as its survey did."""
    timeouts: ClassVar[int] = 1
    """Says how many times `timeout` it may take."""

    def title(self, job: Job) -> str:
        return f"{self.kind} pass"

    def plan(self, context: PlanContext) -> list[Job]:
        return []

    def is_current(self, attempt: Attempt, point: Point) -> bool:
        """Says whether a stored attempt still stands for the job."""
        return True

    def cap_mb(self, point: Point, whole_mb: float | None) -> float | None:
        """Gives a rank's memory cap, if any. `whole_mb` is what a rank could have without `memory_limit`."""
        return point.ours("memory_limit") if self.is_capped else None

    def turns_alone(self, point: Point) -> int:
        """Gives `Request.turns` for a job that has the devices to itself."""
        return 0

    def without_ranks(
        self, job: Job, plan: Plan, stored: Callable[[Job], Result | None]
    ) -> Outcome | Job | None:
        """Gives the outcome of a pass that starts no process itself, or another job that must end first."""
        return None

    def run(self, rank: Rank) -> None:
        """Does its work in one of our own ranks. In a script, the worker's task is all there is."""
        rank.measure(rank.build)

    def conclude(self, request: Request, outcome: Outcome) -> None:
        """Adds to the outcome what the ranks' reports and logs show, once every rank has ended well."""
