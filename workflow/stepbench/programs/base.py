"""What stepbench asks of any kind of program: how to start it, what it came to, and what it can do."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from stepbench import workloads
from stepbench.processes.ranks import Launch, Ranks
from stepbench.programs import curves
from stepbench.readers import figures
from stepbench.records import (
    LARGEST_BATCH,
    RUN_DIR,
    BatchSearch,
    Curve,
    Failure,
    Figures,
    Machine,
    Point,
    Printed,
    Profile,
    RankReport,
    Request,
    Result,
    TrainingLog,
    Values,
)
from stepbench.settings.spec import TaskSettings
from stepbench.store import log_path
from stepbench.switches.base import BaseSwitch
from stepbench.worker.protocol import WorkerReport


@dataclass(frozen=True)
class Loaded:
    """Describes a workload, as it is in the working tree or at one commit."""

    name: str
    schema: type[TaskSettings]
    packages: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """These two list what a user's class imports."""


@dataclass(frozen=True)
class NodeResources:
    """Lists what a node gives one run."""

    threads: int
    scratch: Path
    """This folder is the run's own."""
    cache: Path
    """This folder holds what the point has compiled."""
    profiler: str | None


@dataclass
class Outcome:
    """What a job came to, before it is stored."""

    failure: Failure | None = None
    ranks: list[RankReport] = field(default_factory=list)
    figures: Figures | None = None
    profiles: list[Profile] = field(default_factory=list)
    log: TrainingLog | None = None
    printed: Printed | None = None
    search: BatchSearch | None = None
    curve: Curve | None = None
    log_lines: list[str] = field(default_factory=list)
    carried: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    workers: list[WorkerReport] = field(default_factory=list)
    """Holds the reports from which `ranks` were made."""
    steps_taken: int = 0
    """Says how far a script came, even if it left no report."""
    spent_s: float | None = None
    """It is set only by a program that has a clock of its own."""


class Program:
    """Stands for one point's program. This base can do nothing, and so serves for an imported run."""

    runs_users_code: ClassVar[bool] = False
    """Such code runs under the guard on files, can have a `commit`, and may read the shell's variables."""
    defines_settings: ClassVar[bool] = False
    """Planning must run the user's file to learn its settings."""
    has_worker: ClassVar[bool] = False
    """Our worker sees its steps. So it can take turns, be profiled by torch, and show its gradients."""
    starts_own_ranks: ClassVar[bool] = False
    """We start one process, which may start others and use any GPU. It needs no stepbench in its Python."""
    shows_what_fills_memory: ClassVar[bool] = False
    """After it has run out of memory, one more launch can follow its tensors."""
    repeats_itself: ClassVar[bool] = True
    """We build and seed it, so parity may blame it for any difference."""

    def __init__(self, point: Point) -> None:
        self.point = point

    # Planning

    @classmethod
    def load(cls, workload: str, folder: Path) -> Loaded:
        return Loaded(workload, workloads.settings_class(workload))

    @classmethod
    def task(cls, workload: str) -> str:
        """Gives `Point.task`."""
        return ""

    def base_settings(self) -> type[TaskSettings]:
        """Gives the class that declares those of its settings which ship with stepbench."""
        return workloads.settings_class(self.point.workload)

    def card_settings(self, here: Machine) -> Values:
        """Gives the devices whose peaks its figures are set against, or nothing if it has no machine card."""
        return {}

    @property
    def is_surveyed(self) -> bool:
        """Says whether its first run is a survey, which looks at its whole training and sizes the others."""
        return False

    # Running

    def with_shifted_seed(self, shift: int) -> Point:
        """Gives the point as one run of a race has it."""
        name = "shadowed" if "seed" in self.point.own_settings else "settings"
        values = getattr(self.point, name)
        return replace(self.point, **{name: values | {"seed": self.point.ours("seed") + shift}})

    def simulate(self, request: Request) -> Outcome | None:
        """Gives the outcome of a program that needs no process."""
        return None

    def launches(
        self, request: Request, env: dict[str, str], by_rank: dict[int, dict[str, str]], given: NodeResources
    ) -> dict[int, Launch]:
        """Gives the processes to start on one node. `by_rank` has the variables at which its ranks meet."""
        raise NotImplementedError

    def supervised(self, launches: dict[int, Launch], given: NodeResources, cap_mb: float | None) -> Ranks:
        return Ranks(launches, self.point.timeout_s, cap_mb, given.scratch if self.has_worker else None)

    def collect(self, request: Request, outcome: Outcome) -> None:
        """Once its processes have ended well, turns `outcome.workers` into `outcome.ranks`, or a failure."""

    def add_figures(self, request: Request, outcome: Outcome) -> None:
        """Adds the throughput of a timed run, or the reason why it has none."""
        outcome.failure = figures.finding(outcome.ranks)
        if not outcome.failure or outcome.failure.status == "no_effect":
            outcome.figures = figures.of_ranks(outcome.ranks)

    def add_curve(self, request: Request, outcome: Outcome) -> None:
        """Stands in for `add_figures` in a race, where a run that diverges is a result like any other."""
        assert self.point.race_setup
        if (failure := figures.finding(outcome.ranks)) and failure.status != "diverged":
            outcome.failure = failure
        outcome.figures, log = figures.of_ranks(outcome.ranks), log_path(Path(request.folder), 0)
        outcome.curve = curves.of_workers(outcome.workers, outcome.ranks, log, self.point.race_setup.metric)
        curves.shorten(outcome.ranks)

    # Reporting

    def offered_switches(self) -> tuple[BaseSwitch, ...]:
        return ()

    def switches(self) -> Values:
        """Gives the switches that stepbench applies to it, and so knows all the effects of."""
        names = (switch.name for switch in self.offered_switches())
        settings, own = self.point.settings, self.point.own_settings
        return {name: settings[name] for name in names if name in settings and name not in own}

    def asked_switches(self) -> Values:
        """Gives those of them that are not at their default."""
        defaults = {switch.name: switch.default for switch in self.offered_switches()}
        return {name: value for name, value in self.switches().items() if value != defaults[name]}

    def changeable_settings(self) -> Values:
        """Gives the settings that advice may tell the user to change."""
        return self.switches()

    def opaque_settings(self) -> set[str]:
        """Names the settings whose values stepbench knows nothing about, and which may be secret."""
        return {"env"}

    def command_line(self) -> str:
        """Gives it as a user would type it, or an empty text."""
        return shlex.join(self.point.argv).replace(RUN_DIR, "{run_dir}").replace(LARGEST_BATCH, "{batch}")

    def lines_to_keep(self, before: Point, device_type: str) -> list[str]:
        """Gives Python and comments that turn the user's code from that point into this one."""
        return []

    def rank_count(self, results: list[Result]) -> int:
        return self.point.ranks

    def paid_devices(self, results: list[Result]) -> int | None:
        """Gives None where that cannot be seen. On a CPU each rank counts as one."""
        return self.rank_count(results)
