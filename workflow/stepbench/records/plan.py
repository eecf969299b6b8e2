"""What a sweep is to measure."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from stepbench.errors import InputError, suggest
from stepbench.records.features import FeatureSet
from stepbench.records.files import Stored, Values
from stepbench.records.log import LogFields
from stepbench.records.machine import Machine
from stepbench.records.profile import MAX_UNPACKED_MB, Rules
from stepbench.records.race import RaceSetup, Target
from stepbench.records.survey import Survey

RUN_DIR = "${STEPBENCH_RUN_DIR}"
"""Stands in for `{run_dir}` until a run has its folder."""
LARGEST_BATCH = "${STEPBENCH_LARGEST_BATCH}"
"""Stands in for a script's `{batch}` until `batch: max` has a number."""


class Checkout(Struct, frozen=True):
    working_tree: str
    commit: str
    """Is the full hash."""
    edited: tuple[str, ...] = ()
    """If it is the commit that is checked out, names the tracked files that have been edited since."""


class Interpreter(Struct, frozen=True):
    path: str
    prefix: str
    """Is the interpreter's `sys.prefix`."""


class Readout(Struct):
    """Says how to read a figure from what a `command` prints."""

    metric: str
    warmup_steps: int
    log_format: str | None = None
    log_ranks: int | None = None
    log_batch: int | None = None
    unit: str | None = None
    scope: str | None = None
    """Both are None unless the config gives them."""
    samples_per_step: float | None = None
    ranks: int = 1
    """Counts the ranks that each print a rate of their own."""
    taken: list[str] = []
    """Lists our settings whose name a placeholder has taken for the script."""

    @property
    def counts_steps(self) -> bool:
        return self.unit in ("steps/s", "s", "ms")


class Import(Struct):
    """Names someone else's log and profiles, by their paths from the config's folder."""

    log: str | None = None
    profiles: list[str] = []
    steps: int | None = None
    ranks: int | None = None
    global_batch: int | None = None
    devices: int | None = None
    fields: LogFields | None = None


class Allocation(Struct, frozen=True):
    """Says what each of a point's jobs asks of Slurm, on every node."""

    partition: str | None = None
    account: str | None = None
    constraint: str | None = None
    gpu_type: str | None = None
    gpus: int = 0
    memory_mb: int = 0
    """0 asks for all of a node's memory."""


class Point(Struct):
    """Holds one resolved set of settings, which is what a run measures."""

    id: str
    workload: str
    asked: Values
    settings: Values
    env: dict[str, str]
    ranks: int
    timeout_s: float
    software: dict[str, str]
    task: str = ""
    """Names a built-in workload's class, as `module:name`."""
    argv: list[str] = []
    """Holds the command line of a script or a command."""
    readout: Readout | None = None
    own_settings: dict[str, str] = {}
    """Gives the role of each setting that the workload has added, or whose name it has taken."""
    shadowed: Values = {}
    """Has our own value for each of our settings whose name the workload has taken."""
    features: str | None = None
    continues: str | None = None
    """Names the point of the phase before, from whose checkpoint it starts."""
    keeps_checkpoint: bool = False
    source: Import | None = None
    card: str | None = None
    """Names the job that measures the peaks of its devices."""
    contents: dict[str, str] = {}
    """Holds the digests of the files that its id covers, by their path from the config's folder."""
    nodes: int = 1
    hosts: list[str] = []
    """Names one host for each node, reached over ssh."""
    allocation: Allocation | None = None
    origin: str = ""
    """Is its first id, from before anything that its runs depended on had changed."""
    threads: dict[str, str] = {}
    """Holds the thread counts that the shell or `env` gives it, by variable."""
    shell: dict[str, str] = {}
    """Holds digests of what its runs take from the shell, beside the variables in its first id."""
    checkout: Checkout | None = None
    interpreter: Interpreter | None = None
    price_per_hour: float | None = None
    """Is the price of one device."""
    peak_tflops: dict[str, float] = {}
    """Holds the config's peaks by precision, which replace the datasheet's."""
    writes: list[str] = []
    """Lists the folders that its runs may really change, by their absolute paths."""
    race_setup: RaceSetup | None = None
    """Is set for a point of a race."""

    def ours(self, name: str) -> Any:
        """Gives stepbench's setting of that name, or None if this workload lacks it."""
        return self.shadowed.get(name) if name in self.own_settings else self.settings.get(name)

    @property
    def steps(self) -> int | str | None:
        return self.ours("steps")

    @property
    def is_remote(self) -> bool:
        return bool(self.hosts or self.allocation)

    @property
    def phase(self) -> int:
        """Gives the phase's number, which is 0 when the experiment has no phases."""
        return self.ours("phase") or 0

    def uses_gpus(self, machine: Machine) -> bool:
        """Says whether it runs on GPUs. A program that picks its own device is taken to, if there are any."""
        return device != "cpu" if (device := self.ours("device")) else bool(machine.gpus)

    def resolved(self, batch: int | None, steps: int) -> "Point":
        """Gives a copy with numbers for `batch: max` and `steps: auto`."""
        point = replace(self, settings=dict(self.settings))
        if batch:
            point.settings["batch"] = batch
            point.argv = [text.replace(LARGEST_BATCH, str(batch)) for text in self.argv]
            point.env = {name: text.replace(LARGEST_BATCH, str(batch)) for name, text in self.env.items()}
        if batch and (accumulation := self.ours("accumulation")):
            point.settings["global_batch"] = batch * self.ranks * accumulation
        if self.has_auto_steps and "steps" in self.own_settings:
            point.shadowed = self.shadowed | {"steps": steps}
        elif self.has_auto_steps:
            point.settings["steps"] = steps
        return point

    @property
    def has_auto_steps(self) -> bool:
        return self.steps == "auto"


class Job(Struct):
    """Describes one launch of a point: a timed run, or a pass."""

    id: str
    kind: str
    """Names an object in `stepbench.passes`."""
    point: str
    repeat: int = 1
    profiler: str | None = None
    steps: tuple[int, int] | None = None
    """A profiler or a parity pass records from the end of the first to the end of the second."""
    needs: dict[str, str] = {}
    """Names the earlier jobs whose files this one reads, by what they give."""
    note: str = ""
    batch: int | None = None
    """Is the number that stands for `batch: max`, in a trial or a parity pass."""
    stand_in: Point | None = None
    """Runs in place of the point, and does its work under other switches."""
    carries: str = ""
    """Names a profile's job, which this launch serves too if it gets that far."""
    cures: tuple[str, ...] = ()
    """Names the cures that `stepbench profile` tries."""


class Member(Struct):
    """Describes a point's place in an experiment."""

    label: str
    point: str
    group: int
    """Members of one group are compared, with the first as their baseline."""
    work: str
    """Is equal for members whose samples are the same work."""
    jobs: list[str]
    leads: bool = False
    """It is its group's baseline wherever it stands."""
    maths: str = ""
    """Is equal for members that differ only in switches."""
    against: tuple[str, str] | None = None
    """Names the experiment and the label of an import's baseline."""
    switches: str = ""
    """Is equal for members that have the same switches."""
    whole_batch: str = ""
    """Is equal for members that differ only in switches and in how they split one global batch."""
    sample: str = ""
    """Is like `work`, but stays equal on any number of devices."""
    choices: tuple[int, ...] = ()
    """In a search, gives the index of its value on each axis."""
    title: str = ""
    """Says what sets its command apart, where the label is only a letter. It is set for people alone."""

    @property
    def is_on_demand(self) -> bool:
        """Says whether its jobs run only where a search asks for them."""
        return any(self.choices)


class Pair(Struct):
    """Names two points of a ladder that differ in one change."""

    kind: Literal["rung", "left_out"]
    change: str
    with_it: str
    without_it: str


class StoppingRule(Struct, frozen=True):
    """Says how long an experiment is measured."""

    is_auto: bool = False
    """Rounds go on until they settle. The plan then lists only each point's first run."""
    resolution: float = 0.02
    budget_s: float | None = None
    turns: bool = True
    repeats: int = 0
    """Is the fixed number of rounds, where there is one."""
    goes_on: bool = False
    """Says whether the same command measures on once it has ended unsettled."""
    allotments: int = 1
    """Multiplies the budget and the limit on rounds. Each time that it measures on adds one or more."""

    @property
    def whole_budget_s(self) -> float:
        return 1800 if self.budget_s is None else self.budget_s


class Axis(Struct):
    """Describes one setting of a search, or one set of named bundles."""

    name: str
    labels: list[str]
    """Labels its values, as in `compile=true`. The first is the baseline's."""
    slow: list[int] = []
    """Gives the indexes of the values that compile or tune for long before their first step."""


class Search(Struct):
    id: str
    """Marks its rounds, since other experiments may run the same points."""
    axes: list[Axis]
    config: Values
    """Holds what a config needs beside `experiments` to run one of its points."""
    roles: dict[str, str] = {}
    repeats: int | None = None


class Experiment(Struct):
    name: str
    workload: str
    layout: Literal["matrix", "ladder", "variants", "search", "imports"]
    members: list[Member]
    pairs: list[Pair] = []
    stopping_rule: StoppingRule = StoppingRule()
    fails_on_slower: bool = False
    search: Search | None = None
    target: Target | None = None
    """Is set for a race."""


class Comparison(Struct):
    """Groups the points of an experiment that are measured together, on the same devices."""

    name: str
    """Is the experiment's name, made fit for a file."""
    experiment: str
    points: list[str]
    cards: list[str] = []
    """Lists the machine cards that it is the first to need."""


class Plan(Stored):
    title: str
    tag: str
    folder: str
    """The config's paths are relative to this folder."""
    machine: Machine
    inherited_env: dict[str, str]
    experiments: list[Experiment]
    points: dict[str, Point]
    jobs: dict[str, Job]
    features: dict[str, FeatureSet]
    categories: Rules = []
    max_unpacked_mb: int = MAX_UNPACKED_MB

    comparisons: list[Comparison] = []
    config: str = ""
    """Gives the config's path from `folder`."""

    def comparison(self, name: str) -> Comparison:
        for each in self.comparisons:
            if each.name == name:
                return each
        raise InputError(
            f"there is no comparison '{name}'; {suggest(name, [each.name for each in self.comparisons])}"
        )

    def experiment(self, comparison: Comparison) -> Experiment:
        return next(each for each in self.experiments if each.name == comparison.experiment)

    def members(self, comparison: Comparison) -> list[Member]:
        points = set(comparison.points)
        return [member for member in self.experiment(comparison).members if member.point in points]

    def with_unique_labels(self) -> "Plan":
        """Numbers the labels that differed only in what has been masked."""
        for experiment in self.experiments:
            labels: set[str] = set()
            for place, member in enumerate(experiment.members, 1):
                if member.label in labels:
                    member.label += f" ({place})"
                labels.add(member.label)
        return self


class Request(Struct):
    """Holds all that the processes of one job need to know."""

    job: Job
    point: Point
    folder: str
    """Is the attempt's folder. Every path in a request is absolute."""
    cwd: str
    features: str | None = None
    inputs: dict[str, str] = {}
    """Says where the files of earlier jobs are."""
    checkpoint: str | None = None
    """Says where to save the state after the last step."""
    turns: int = 0
    """Says into how many turns the timed steps are cut. With 0 it runs alone."""
    task: str = ""
    """Names the worker's task."""
    survey: Survey | None = None
    """Holds what the point's first run found."""
    steps_ahead: int = 0
    """Says how far a parity pass follows the learning rates and the data."""
    carried: Job | None = None
    """Is the job that `Job.carries` names, unless that has ended already."""
    results: str = ""
    layers: list[str] = []
    """Says where the guard on files keeps the run's view, the top layer first. An unguarded run has none."""
