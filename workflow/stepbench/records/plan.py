"""What a sweep is to measure."""

from typing import Literal

import msgspec
from msgspec import Struct

from stepbench import masking
from stepbench.records.features import FeatureSet
from stepbench.records.files import Stored, Values
from stepbench.records.machine import Machine
from stepbench.records.profile import MAX_UNPACKED_MB, Rules


class Script(Struct):
    """Someone else's program, and how to read its figure."""

    argv: list[str]
    metric: str
    warmup_steps: int
    log_format: str | None = None
    log_ranks: int | None = None
    log_batch: int | None = None


class Import(Struct):
    """Someone else's files, relative to the config."""

    log: str | None = None
    profiles: list[str] = []
    steps: int | None = None
    ranks: int | None = None
    global_batch: int | None = None
    devices: int | None = None


class Allocation(Struct, frozen=True):
    """What each of a point's jobs asks of Slurm, on every node."""

    partition: str | None = None
    account: str | None = None
    constraint: str | None = None
    gpu_type: str | None = None
    gpus: int = 0
    memory_mb: int = 0
    """0 is all of it."""


class Point(Struct):
    id: str
    workload: str
    asked: Values
    settings: Values
    env: dict[str, str]
    ranks: int
    timeout_s: float
    software: dict[str, str]
    program: str | Script
    """A task's class, as `module:name`, or a script."""
    features: str | None = None
    continues: str | None = None
    """The point of the phase before, from whose checkpoint it starts."""
    keeps_checkpoint: bool = False
    source: Import | None = None
    key: str = ""
    """Equal for points of equal settings in any sweep, wherever they ran."""
    card: str | None = None
    """The job that measures the peaks of its devices."""
    contents: dict[str, str] = {}
    """The digests of the files that its id covers, by their path from the config's folder."""
    nodes: int = 1
    hosts: list[str] = []
    """One for each node, reached over ssh."""
    allocation: Allocation | None = None

    @property
    def is_remote(self) -> bool:
        return bool(self.hosts or self.allocation)

    @property
    def phase(self) -> int:
        """0 when the experiment has no phases."""
        return 0 if isinstance(self.program, Script) else self.settings.get("phase") or 0

    def uses_gpus(self, machine: Machine) -> bool:
        """A script is taken to, wherever there are some."""
        return bool(machine.gpus) if isinstance(self.program, Script) else self.settings["device"] != "cpu"

    def with_batch(self, batch: int) -> "Point":
        sizes = {"batch": batch, "global_batch": batch * self.ranks * self.settings["accumulation"]}
        return msgspec.structs.replace(self, settings=self.settings | sizes)

    def masked(self) -> "Point":
        return msgspec.structs.replace(
            self,
            asked=masking.masked_settings(self.asked),
            settings=masking.masked_settings(self.settings),
            env=masking.masked(self.env),
        )


class Job(Struct):
    """One launch of a point: a timed run, or a pass."""

    id: str
    kind: Literal["run", "profile", "tune", "checkpoint", "import", "parity", "card", "search", "trial"]
    point: str
    repeat: int = 1
    profiler: str | None = None
    steps: tuple[int, int] | None = None
    """A profiler records from the end of the first to the end of the second."""
    needs: dict[str, str] = {}
    """Earlier jobs whose files this one reads, by what they give."""
    note: str = ""
    batch: int | None = None
    """What stands for `batch: max`, in a trial or a parity pass."""

    @property
    def title(self) -> str:
        titles = {"run": f"repeat {self.repeat}", "import": "import", "card": "machine card"}
        titles["search"] = "batch search"
        return titles.get(self.kind, f"{self.profiler or self.kind} pass")


class Member(Struct):
    """A point's place in an experiment."""

    label: str
    point: str
    group: int
    """Members of one group are compared, with the first as their baseline."""
    work: str
    """Equal for members whose samples are the same work."""
    jobs: list[str]
    leads: bool = False
    """It is its group's baseline wherever it stands."""
    maths: str = ""
    """Equal for members that differ only in switches."""
    against: tuple[str, str] | None = None
    """For an import: the experiment and label of its baseline."""


class Pair(Struct):
    """Two points of a ladder that differ in one change."""

    kind: Literal["rung", "left_out"]
    change: str
    with_it: str
    without_it: str


class Experiment(Struct):
    name: str
    workload: str
    layout: Literal["matrix", "ladder", "variants", "imports"]
    members: list[Member]
    pairs: list[Pair] = []


class Plan(Stored):
    title: str
    tag: str
    folder: str
    """The config's folder, to which its paths are relative."""
    machine: Machine
    inherited_env: dict[str, str]
    experiments: list[Experiment]
    points: dict[str, Point]
    jobs: dict[str, Job]
    features: dict[str, FeatureSet]
    categories: Rules = []
    max_unpacked_mb: int = MAX_UNPACKED_MB

    def masked(self) -> "Plan":
        """The plan as it is saved: without the secrets under `env`."""
        return msgspec.structs.replace(
            self, points={key: point.masked() for key, point in self.points.items()}
        )

    def describe(self, job: Job) -> str:
        if job.kind == "card":
            return f"{job.title}, {job.note}"
        name, label = next(
            (experiment.name, member.label)
            for experiment in self.experiments
            for member in experiment.members
            if job.id in member.jobs
        )
        return f"{name} / {label}, {job.title}"


class Order(Stored):
    """All that a rank needs to know."""

    job: Job
    point: Point
    features: str | None
    """The folder, as seen from the rank."""
    inputs: dict[str, str] = {}
    """Where the files of earlier jobs are."""
    checkpoint: str | None = None
    """Where to save the state after the last step."""
