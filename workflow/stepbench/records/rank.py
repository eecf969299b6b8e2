"""What one rank reports."""

from typing import Literal

from msgspec import Struct

from stepbench.records.machine import Peaks
from stepbench.records.survey import ChoreKind, Survey
from stepbench.switches.trace import Evidence as Evidence
from stepbench.worker.protocol import Footprint as Footprint
from stepbench.worker.protocol import Leak as Leak

Status = Literal["ok", "oom", "unsupported", "no_effect", "timeout", "diverged", "crashed", "no_metric"]
FAILURES: tuple[Status, ...] = ("crashed", "timeout", "diverged", "no_metric")
"""These statuses fail a sweep. The others are findings."""
EXTRACTION = "extraction"


class Work(Struct):
    """Counts the samples, FLOPs and other units in some batches."""

    samples: float = 0
    flops: float | None = None
    """Counts the forward and backward passes, on real lengths."""
    counts: dict[str, float] = {}
    """Holds other units, such as `tokens`. Each becomes a `<name>_per_s` column."""


class Steps(Struct):
    """Holds one rank's steps, warm-up first. A loss that is not finite is stored as null."""

    warmup: int
    step_ms: list[float] = []
    loss: list[float | None] = []
    lr: list[float] = []
    skipped: list[bool] = []
    samples_per_s: list[float] = []
    """Is filled only for a script that reports rates and not times."""
    turns: list[int] = []
    """Gives the number of timed steps in each turn."""
    disturbed: list[bool] = []
    """Marks the steps left out of the window since another process took a core during their turn."""
    set_aside: list[bool] = []
    """Marks the steps left out of the window for a chore. Only runs of earlier releases have any."""

    def divergence(self) -> str | None:
        # Under a loss scale one overflow is survived; otherwise the weights are lost with it.
        last = self.loss[-3:] if any(self.skipped) else self.loss[-1:]
        if self.loss and all(loss is None for loss in last):
            finite = [number for number, loss in enumerate(self.loss, 1) if loss is not None]
            return f"the loss is not finite from step {max(finite, default=0) + 1} on"
        if self.skipped and all(self.skipped[self.warmup :]):
            return "the gradients overflowed in every timed step, so nothing was trained"
        return None


class Failure(Struct):
    status: Status
    reason: str
    at: float = 0
    """Is in seconds since the epoch. When one rank fails the others follow, and the first is the cause."""
    blocked_by: str = ""


class Curves(Struct):
    """Compares two parity passes, step by step."""

    losses: list[float]
    reference_losses: list[float]
    gradient_errors: list[float]


class Parity(Struct):
    """Says whether the mathematics held. An error that is not finite is stored as null."""

    state: Literal["pass", "fail", "error", "not checked"]
    detail: str
    errors: dict[str, float | None] = {}
    worst: str = ""
    step: int | None = None
    """Is the first step at which the two passes differ."""
    curves: Curves | None = None
    seen: str = ""
    """Says in what the mathematics held, and what was not checked."""
    is_as_it_runs: bool = False
    """The runs as they are decided it, without anchored passes."""
    is_unverified: bool = False
    """It is `not checked`, though a check applies and was tried."""

    @property
    def is_wrong(self) -> bool:
        """Says whether the mathematics did not hold, or a check that was planned could not be made."""
        return self.state in ("fail", "error")


class TunedGemm(Struct):
    operator: str
    shape: str
    solution: str
    time_ms: float | None


class Samples(Struct):
    """Says how a script's samples were counted."""

    how: str
    is_given: bool
    shape: list[int] | None = None
    """Gives the shape of one sample, where that is the same in every step."""
    first_count: int = 0
    """Gives the samples that were inferred for the first step, over all ranks."""
    micro_batches: int = 0
    """Counts one rank's micro-batches in the first step."""
    doubt: str = ""
    workers: int = 0
    """Counts the workers of the script's loader."""
    is_from_its_loader: bool = False


class RankReport(Struct):
    rank: int
    failure: Failure | None = None
    device: str = ""
    steps: Steps | None = None
    window_s: float | None = None
    work: Work | None = None
    data_wait_s: float | None = None
    params: int | None = None
    peak_memory_mb: float | None = None
    tensor_memory_mb: float | None = None
    """On a CPU, is the peak of the trained weights, their optimiser's state and all that a step allocates."""
    first_step_s: float | None = None
    """Is the time from building the model to the end of the first step."""
    compile_s: float | None = None
    checkpoints_s: list[float] = []
    evidence: dict[str, Evidence] = {}
    libraries: dict[str, str] = {}
    tuned: list[TunedGemm] = []
    parity: Parity | None = None
    metrics: dict[str, float] = {}
    """Holds the workload's own figures for the whole run. Each becomes a column."""
    warnings: list[str] = []
    power_w: float | None = None
    peaks: Peaks | None = None
    footprint: Footprint | None = None
    leak: Leak | None = None
    step_digest: str = ""
    """Is equal for observed steps that ran the same operators on the same shapes and types."""
    samples: Samples | None = None
    precision: str | None = None
    """Is the type of most of a script's matrix products; in a parity pass, the coarsest that it used."""
    evaluation_s: float | None = None
    """Is the time that a script spent on evaluation between the timed steps."""
    chores_ms: dict[ChoreKind, float] = {}
    """Gives what each kind of chore adds to a step, on average. `window_s` has the plain steps alone."""
    doubt_ms: float = 0
    survey: Survey | None = None
    """Is set on the first rank of a script's first run."""
    why_no_gpu: str = ""
    """For a script on a CPU, says why its torch could not have used a GPU."""
