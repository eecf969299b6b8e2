"""What one rank reports."""

from typing import Literal

from msgspec import Struct

from stepbench.records.machine import Peaks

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


class Evidence(Struct):
    state: Literal["acted", "no_effect", "nothing_to_act_on", "unverified"]
    seen: str


class Steps(Struct):
    """One rank's steps, warm-up first. A loss that is not finite is stored as null."""

    warmup: int
    step_ms: list[float] = []
    loss: list[float | None] = []
    lr: list[float] = []
    skipped: list[bool] = []
    samples_per_s: list[float] = []
    """Only for a script, which reports rates and not times."""


class Failure(Struct):
    status: Status
    reason: str
    at: float = 0
    """Seconds since the epoch: when one rank fails the others follow, and the first is the cause."""
    blocked_by: str = ""


class Parity(Struct):
    """Whether the mathematics held. An error that is not finite is stored as null."""

    state: Literal["pass", "fail", "error"]
    detail: str
    errors: dict[str, float | None] = {}
    worst: str = ""


class TunedGemm(Struct):
    operator: str
    shape: str
    solution: str
    time_ms: float | None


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
