"""What a worker is asked, and what it answers. This module loads without torch."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stepbench.switches.trace import Evidence
from stepbench.worker.race.protocol import RaceReport

WORKER_REQUEST = "STEPBENCH_WORKER_REQUEST"
"""This variable holds the `WorkerRequest`, as JSON."""
APPLIED_SWITCHES = "STEPBENCH_APPLIED_SWITCHES"
"""Under `stepbench apply`, this variable holds the arguments of `AppliedSwitches`, as JSON."""
GO, GO_AFTER_DISTURBANCE = b".", b"!"
"""The launcher starts a rank's turn with one of these, on the pipe `go-RANK`."""
HELLO, BEGAN, WAITS, DONE, FAILED = "hello", "began", "waits", "done", "failed"
"""A line on the pipe `news` has one of these, then the process's id, its rank and the number of ranks."""
BUCKETS = 128
"""Parity's CountSketch folds each tensor into this many sums, which keeps distances within about 6%."""
PILOT_TRIES, COLD_TRIALS = 2, 10
PILOT_TURNS = PILOT_TRIES + 1 + COLD_TRIALS
"""A pilot takes at most so many turns: its window, one to sum that up, and its trials of a cold start."""
SAYS_NOTHING = "says nothing of its gain on a GPU"
"""A point whose run warns of this is never recommended."""
COPY = "(copy)"
"""Starts the names of the buffers in a copy of the model."""
WEIGHTS_SUFFIX = "weights.pt"
UNSEEN_SAMPLE = 0
"""Stands for the fingerprint of a sample that was not read, since a profile was being taken."""
FEWEST_STEPS = 3
"""A script must last for so many steps after its warm-up."""
SURVEYS = ("survey", "sampled_survey")
"""These tasks follow a script beyond its timed steps."""
TRIAL_SHARE = 0.95
"""A trial of a batch may use this share of a run's memory, since a longer run fragments it more."""
UNSETTLED = 1.3
"""A script's first steps join its warm-up if they differ from the rest by this factor."""
MOST_DISTURBED = 0.5
"""Past this share of the turns the machine is simply busy, and all of them count."""

T = TypeVar("T")


@dataclass
class WorkerRequest:
    task: str
    """Names a function in `stepbench.worker.tasks`."""
    folder: str
    """The attempt's folder takes the report and any other files."""
    pipes: str
    warmup_steps: int
    steps: int
    turns: int = 0
    """The timed steps are cut into so many turns. With 0 the run is alone."""
    profiler: str | None = None
    memory_limit_mb: float | None = None

    # Our trainer takes these from its settings.
    seed: int = 0
    startup_timeout_s: float = 0
    switches: dict[str, Any] = field(default_factory=dict)
    shared_threads: list[str] = field(default_factory=list)
    """Names the variables whose count of threads is for all of a script's ranks together."""

    match: str = ""
    """Names a file with a `Match`, for a parity pass of a model that is written differently."""
    carried_profile_steps: int = 0
    """A parity pass goes on to profile so many steps, which saves a launch."""
    steps_ahead: int = 0
    """A parity pass follows the learning rates and the data up to this step."""

    cures: list[str] = field(default_factory=list)
    """Names the cures whose gain is to be measured."""

    length_s: float = 0
    metric: str = ""
    """These two are those of a race's `RaceSetup`."""

    # A survey needs these.
    launched_at: float = 0
    """Is in seconds since the epoch."""
    look_ahead_s: float = 0
    may_fast_forward: bool = True

    @classmethod
    def from_environment(cls) -> WorkerRequest:
        return cls(**json.loads(os.environ[WORKER_REQUEST]))


@dataclass
class Step:
    """Describes one step, from the end of one update to the end of the next."""

    ms: float = 0
    samples: int | float = 0
    counts: dict[str, float] = field(default_factory=dict)
    """Holds its other work, such as `flops` and `tokens`, where the workload gives that."""
    loss: float | None = None
    """Is None without a loss, and also where the loss is not finite."""
    has_loss: bool = False
    lr: float | None = None
    skipped: bool | None = None
    """Says whether an overflow skipped the update. It is None without a loss scale."""
    data_wait_s: float = 0

    # The rest is found only in a script.
    micro_batches: int = 0
    shape: list[int] = field(default_factory=list)
    """Gives the shape of the first tensor that was counted."""
    spare_calls: int = 0
    """Counts the calls of a model without gradients or in evaluation mode."""
    repeats: int = 0
    """Counts further calls of the counted model before the same backward pass."""
    is_idle_too: bool = False
    """The trained model also ran without gradients, in training mode."""
    evaluation_s: float = 0
    graphs: int = 0
    """Counts the graphs that were compiled in it."""
    saves_s: list[float] = field(default_factory=list)
    collecting_s: float = 0
    """Is the time of Python's full garbage collections."""
    starts_epoch: bool = False
    drawn: int = 0
    """Counts the samples that the training's loader gave out in it."""
    replayed_calls: int = 0
    real_calls: int = 0
    """Under fast-forward, these two count the training calls that were skipped, and those that were made."""


@dataclass
class LookAhead:
    """Holds what a survey saw after its timed steps."""

    slowed: int = 0
    """Counts the first of `steps`, which gave evidence and FLOPs."""
    steps: list[Step] = field(default_factory=list)
    tail: Step | None = None
    """If the script has ended, describes what it did after its last update."""
    declared_steps: int | None = None
    """Gives the length of the run, as its progress bar shows it."""
    stopped_by: str = ""
    """Says why it looked no further, where neither the script nor the time had ended."""
    was_kept_inside: bool = False
    """It was stopped before it used the network or started a program."""
    is_real: bool = False
    """No step was fast-forwarded, since the script's files are really written."""


@dataclass(frozen=True)
class Leak:
    """Describes memory that grows with every step."""

    on_host: bool
    mb_per_step: float
    runs_out_at: int
    """Gives the step at which none is left, if it goes on so."""

    def __str__(self) -> str:
        return (
            f"its {'host' if self.on_host else 'GPU'} memory grows by {self.mb_per_step:.3g} MiB with every "
            f"step, and would run out at about step {self.runs_out_at:,}"
        )


@dataclass
class Footprint:
    """Says what a rank holds while it waits for its turn."""

    host_mb: float
    """This includes its loader's workers."""
    device_share: float
    """Gives its share of its GPU's memory."""
    has_helpers: bool
    """Other processes or threads work for it."""
    cold_ms: list[float] = field(default_factory=list)
    """For each trial turn, says how much longer its first step took than its second."""


@dataclass
class Match:
    """Says which rows of another model's weights this model's weights stand for."""

    shapes: dict[str, list[int]]
    """Gives the other model's tensors."""
    runs: dict[str, list[tuple[str, int, int]]]
    """Gives each own tensor's rows in order, as runs of the other's: a name, a first row and a count."""
    needs_weights: bool = False
    """The rows start from other values, so the other model's are copied."""
    is_guessed: bool = False
    weights: list[str] = field(default_factory=list)
    """Names the files with those values."""

    @classmethod
    def load(cls, path: str) -> Match:
        with open(path) as file:
            return cls(**json.load(file))


@dataclass
class TensorFacts:
    name: str
    shape: list[int]
    first_row: int
    rows: int
    """These two say which of its rows the rank holds."""


@dataclass
class LayerOutput:
    name: str
    kind: str
    shape: list[int]
    line: str
    """Names the line that called the layer."""
    sums: list[float | None] = field(default_factory=list)


@dataclass
class Evaluation:
    """Describes a script's first call of its model in evaluation mode, once training has begun."""

    real_steps: int
    """Counts the updates before it, without those that were fast-forwarded."""
    batch: list[int]
    """Holds a histogram of its input."""
    draws: bool
    sums: list[float | None]
    in_training: list[float | None]
    """Sketches what the same model gave out in its first call with gradients."""


@dataclass
class Copies:
    """Counts the copies that a program keeps of its weight matrices."""

    matrices: int = 0
    averages: int = 0
    share: float = 0
    """Says how much of the weights' way the median average has gone."""
    unmoved: int = 0


@dataclass
class Sketches:
    """Holds what a parity pass leaves beside its files of numbers. `records.probe` explains the fields."""

    names: list[str] = field(default_factory=list)
    shards: list[int] = field(default_factory=list)
    """Says for each name over how many ranks its sums are spread."""
    rows: list[list[list[int]]] = field(default_factory=list)
    schedule: list[list[float]] = field(default_factory=list)
    dropout: list[str] = field(default_factory=list)
    loss_draws: bool = False
    batch_norm: str = ""
    has_kinks: bool = False
    buffers: list[str] = field(default_factory=list)
    outputs: list[LayerOutput] = field(default_factory=list)
    is_guessed: bool = False

    # Only a pass of the run as it is fills the rest.
    tensors: list[TensorFacts] = field(default_factory=list)
    copies: Copies = field(default_factory=Copies)
    skipped: list[int] = field(default_factory=list)
    sample_shapes: list[list[int]] = field(default_factory=list)
    first_indexes: list[int] = field(default_factory=list)
    steps_seen: int = 0
    evaluation: Evaluation | None = None


@dataclass
class BatchSource:
    """Says where a script's samples were counted."""

    callee: str = ""
    """Names the model or function, and is empty until a batch has been seen."""
    axis: int = 0
    may_be_sequence_first: bool = False
    loader_batch: int | None = None
    loader_workers: int = 0
    takes_tokens: bool = False
    has_hidden_padding: bool = False
    """Its token ids look padded, and no mask says where."""


@dataclass
class WorkerReport:
    """Holds one rank's answer. It is written again whenever it grows, since a script may end at any time."""

    rank: int = 0
    ranks: int = 1
    is_whole: bool = False
    """It holds what its task was for. Evidence and FLOPs may still be missing."""
    status: str = ""
    reason: str = ""
    failed_at: float = 0
    """These three describe a failure. When one rank fails the others follow, and the first is the cause."""

    device: str = ""
    gpus: int = 1
    """Counts the GPUs that this one process uses."""
    gpu_ids: list[str] = field(default_factory=list)
    """Names them, as far as its torch can."""
    why_no_gpu: str = ""
    """For a script on a CPU, says why its torch could not have used a GPU."""
    libraries: dict[str, str] = field(default_factory=dict)
    warmup: int = 0
    steps: list[Step] = field(default_factory=list)
    turns: list[int] = field(default_factory=list)
    """Gives the number of timed steps in each turn."""
    disturbed: list[bool] = field(default_factory=list)
    """For each turn, says whether another process took a core during it."""
    has_loader: bool = False
    batches: BatchSource = field(default_factory=BatchSource)
    began_s: float = 0
    """Is the time from a script's launch to the end of its first step."""
    ahead: LookAhead | None = None
    race: RaceReport | None = None

    params: int | None = None
    peak_memory_mb: float | None = None
    tensor_memory_mb: float | None = None
    build_s: float = 0
    compile_s: float | None = None
    checkpoints_s: list[float] = field(default_factory=list)
    """Times the checkpoints for which our trainer stopped the clock."""
    power_w: float | None = None
    has_counted_flops: bool = False
    """It is set even where the count failed, which a warning then says."""
    flops_per_step: float | None = None
    samples_with_flops: float = 0
    """Gives the mean samples of the steps in which FLOPs were counted."""
    evidence: dict[str, Evidence] = field(default_factory=dict)
    operators: list[str] = field(default_factory=list)
    """Names those that ran in the step which gave the evidence."""
    step_digest: str = ""
    """It is equal for steps that ran the same operators on the same shapes and types."""
    precision: str | None = None
    """Gives the type of most of a script's products; in a parity pass, the coarsest that it used at all."""
    leak: Leak | None = None
    footprint: Footprint | None = None
    sketches: Sketches | None = None
    has_carried_profile: bool = False
    warnings: list[str] = field(default_factory=list)
    further: dict[str, Any] = field(default_factory=dict)
    """Holds fields of the stored `RankReport` that only one pass or workload fills, as JSON values."""

    @property
    def timed(self) -> list[Step]:
        return self.steps[self.warmup :]

    def disturbed_steps(self) -> list[bool]:
        """For each timed step, says whether it is left out for another process's burst."""
        quiet = undisturbed(list(range(len(self.disturbed))), self.disturbed)
        by_step = [turn not in quiet for turn, length in enumerate(self.turns) for _ in range(length)]
        return by_step or [False] * len(self.timed)


def undisturbed(found: list[T], disturbed: list[bool]) -> list[T]:
    if sum(disturbed) > MOST_DISTURBED * len(disturbed):
        return found
    return [each for each, is_disturbed in zip(found, disturbed) if not is_disturbed]


def slots_of(name: str, shape: list[int]) -> list[str]:
    """Names a tensor's sketches. A fused QKV matrix has three, as V's gradient would hide the other two."""
    if len(shape) == 2 and shape[0] == 3 * (width := shape[1]):
        return [f"{name}[{n * width}:{(n + 1) * width}] {width}x{width}" for n in range(3)]
    return [f"{name} {'x'.join(map(str, shape))}"]


def steps_in(progress: bytes) -> int:
    """Reads a rank's file of progress, which has its count of steps and then its last sign of life."""
    return int.from_bytes(progress[:8], "little")


def rank_file(folder: object, rank: object, suffix: str) -> str:
    return f"{folder}/rank-{rank}.{suffix}"
