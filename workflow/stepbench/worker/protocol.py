"""What a script's processes are told, and what they answer. It loads without torch."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

WORKER_REQUEST = "STEPBENCH_WORKER_REQUEST"
"""Holds the `WorkerRequest`, as JSON."""
GO, GO_AFTER_DISTURBANCE = b".", b"!"
HELLO, BEGAN, WAITS, DONE, FAILED = "hello", "began", "waits", "done", "failed"
"""A line on the pipe `news` has one of these, then the process's id, its rank and the number of ranks."""
BUCKETS = 128
"""Each tensor is folded, with random signs, into this many sums. That keeps distances within about 6%."""
TYPE_NAMES = {
    "float": "fp32",
    "c10::BFloat16": "bf16",
    "c10::Half": "fp16",
    "double": "fp64",
    **{f"c10::Float8_{kind}": "fp8" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")},
}
"""By the profiler's names."""
SETTLING_STEPS = 40
"""At most this many are added to the warm-up while a loss scale is still falling."""
COLD_TRIALS = 10


@dataclass
class WorkerRequest:
    task: str
    """The name of a function in `tasks`."""
    folder: str
    """The attempt's, for what is answered."""
    pipes: str
    seed: int
    warmup_steps: int
    steps: int
    startup_timeout_s: float
    turns: int = 0
    profiler: str | None = None
    memory_limit_mb: float | None = None
    precision: str | None = None
    compile: bool | str = False
    fused_optimizer: bool = False
    attention: str = "auto"
    loader_workers: int | None = None


@dataclass
class Step:
    """From the end of one update to the end of the next."""

    ms: float = 0
    samples: int = 0
    micro_batches: int = 0
    shape: list[int] = field(default_factory=list)
    """Of the first tensor that was counted."""
    loss: float | None = None
    """None too where it is not finite."""
    has_loss: bool = False
    lr: float | None = None
    skipped: bool | None = None
    """None without a loss scale."""
    data_wait_s: float = 0
    spare_calls: int = 0
    """Of a model, without gradients or in evaluation mode."""
    repeats: int = 0
    """Further calls of the counted model before the same backward pass."""
    is_idle_too: bool = False
    """The trained model also ran without gradients, in training mode."""
    evaluation_s: float = 0
    """While the trained model ran in evaluation mode."""
    graphs: int = 0
    """That were compiled in it."""
    saves_s: list[float] = field(default_factory=list)


@dataclass
class OperatorTrace:
    """One step under the profiler."""

    operators: dict[str, int] = field(default_factory=dict)
    product_types: dict[str, int] = field(default_factory=dict)
    """Most frequent first."""
    recomputed: int = 0
    """Operators of the forward pass that ran inside the backward pass."""
    early_all_reduces: int = 0
    """Those before the last micro-batch."""
    calls: dict[str, int] = field(default_factory=dict)
    """By operator, shapes and types."""
    graphs: int = 0
    """That the process has compiled."""
    replays: int = 0
    """Of CUDA graphs."""
    skips: int = 0
    """The graphs that Inductor was asked to record, and did not."""
    tf32: bool | None = None
    """For matrix products. None where there is no such mode."""

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(calls for name, calls in self.operators.items() if re.match(pattern, name))

    def types_of(self, pattern: str) -> set[str]:
        calls = [call for call in self.calls if re.match(pattern, call)]
        return {ours for theirs, ours in TYPE_NAMES.items() if any(f"'{theirs}'" in call for call in calls)}


@dataclass
class Growth:
    """Memory that grows with every step."""

    on_host: bool
    mb_per_step: float
    runs_out_at: int


@dataclass
class Sketches:
    """What a parity pass leaves beside its file of sums."""

    names: list[str] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    rows: list[list[int]] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    """The highest of any group, which is the same in whatever order the groups are."""
    dropout: list[str] = field(default_factory=list)
    loss_draws: bool = False
    batch_norm: str = ""
    has_kinks: bool = False
    arithmetic: str = "fp32"
    """The coarsest that any part of a step used."""


@dataclass
class WorkerReport:
    """One rank's answer. It is written again whenever it has grown, since the script may end at any time."""

    rank: int = 0
    ranks: int = 1
    is_whole: bool = False
    """It holds what its task was for. Evidence and FLOPs may still be missing."""
    status: str = ""
    reason: str = ""
    """Both are those of a failure."""
    device: str = ""
    gpus: int = 1
    """That this one process uses."""
    libraries: dict[str, str] = field(default_factory=dict)
    warmup: int = 0
    steps: list[Step] = field(default_factory=list)
    turns: list[int] = field(default_factory=list)
    disturbed: list[bool] = field(default_factory=list)
    """By turn."""
    counted: str = ""
    """Where the samples were taken from."""
    batch_axis: int = 0
    may_be_sequence_first: bool = False
    has_loader: bool = False
    workers: int = 0
    loader_batch: int | None = None
    params: int = 0
    peak_memory_mb: float | None = None
    compile_s: float | None = None
    flops_per_step: float | None = None
    samples_with_flops: float = 0
    """For each of the steps in which they were counted."""
    seen: OperatorTrace | None = None
    traits: list[int | bool] = field(default_factory=list)
    """Of the process, where operators do not show them."""
    growth: Growth | None = None
    host_mb: float = 0
    device_share: float = 0
    cold_ms: list[float] = field(default_factory=list)
    sketches: Sketches | None = None
    warnings: list[str] = field(default_factory=list)


def stretches(steps: int, turns: int) -> list[int]:
    """The steps of each turn, as evenly as they divide."""
    return [steps * (turn + 1) // turns - steps * turn // turns for turn in range(turns)]
