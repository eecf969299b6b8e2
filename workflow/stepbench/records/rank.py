"""What one rank reports."""

from typing import Literal

from msgspec import Struct

from stepbench.records.machine import Peaks
from stepbench.switches.trace import Evidence as Evidence
from stepbench.worker.protocol import Footprint as Footprint
from stepbench.worker.protocol import Leak as Leak

Status = Literal["ok", "oom", "unsupported", "no_effect", "timeout", "diverged", "crashed"]
FAILURES: tuple[Status, ...] = ("crashed", "timeout", "diverged")
"""The statuses that fail a sweep. The others are findings."""
EXTRACTION = "extraction"


class Work(Struct):
    """What some batches held."""

    samples: float = 0
    flops: float | None = None
    """Forward and backward, on real lengths."""
    counts: dict[str, float] = {}
    """Other units, such as `tokens`. Each becomes a `<name>_per_s` column."""


class Steps(Struct):
    """One rank's steps, warm-up first. A loss that is not finite is stored as null."""

    warmup: int
    step_ms: list[float] = []
    loss: list[float | None] = []
    lr: list[float] = []
    skipped: list[bool] = []
    samples_per_s: list[float] = []
    """Only for a script, which reports rates and not times."""
    turns: list[int] = []
    """The number of timed steps in each turn."""
    disturbed: list[bool] = []
    """Steps that are left out of the window, since another process took a core during their turn."""
    set_aside: list[bool] = []
    """Likewise, since the script evaluated, saved or compiled in them."""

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
    """Seconds since the epoch: when one rank fails the others follow, and the first is the cause."""
    blocked_by: str = ""


class Curves(Struct):
    """Two parity passes, step by step."""

    losses: list[float]
    reference_losses: list[float]
    gradient_errors: list[float]


class Parity(Struct):
    """Whether the mathematics held. An error that is not finite is stored as null."""

    state: Literal["pass", "fail", "error", "not checked"]
    detail: str
    errors: dict[str, float | None] = {}
    worst: str = ""
    step: int | None = None
    """The first at which the two part."""
    curves: Curves | None = None


class TunedGemm(Struct):
    operator: str
    shape: str
    solution: str
    time_ms: float | None


class Samples(Struct):
    """How a script's samples were counted."""

    how: str
    is_given: bool
    shape: list[int] | None = None
    """Of one sample, where that is the same in every step."""
    first_count: int = 0
    """As inferred for the first step, over all ranks."""
    micro_batches: int = 0
    """Of one rank, in that step."""
    doubt: str = ""
    workers: int = 0
    """Of its loader."""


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
    first_step_s: float | None = None
    """From building the model to the end of the first step."""
    compile_s: float | None = None
    checkpoints_s: list[float] = []
    evidence: dict[str, Evidence] = {}
    libraries: dict[str, str] = {}
    tuned: list[TunedGemm] = []
    parity: Parity | None = None
    metrics: dict[str, float] = {}
    """The workload's own figures for the whole run. Each becomes a column."""
    warnings: list[str] = []
    power_w: float | None = None
    peaks: Peaks | None = None
    footprint: Footprint | None = None
    leak: Leak | None = None
    step_digest: str = ""
    """Equal for observed steps that ran the same operators on the same shapes and types."""
    samples: Samples | None = None
    precision: str | None = None
    """That of most of a script's matrix products; in a parity pass, the coarsest that it used at all."""
    evaluation_s: float | None = None
    """What a script spent on it between the timed steps."""
