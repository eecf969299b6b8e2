"""What the two launches of `stepbench profile` leave in their folders. This module loads without torch."""

from __future__ import annotations

import collections
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

SAMPLES_SUFFIX, TRIALS_SUFFIX = "stacks", "trials.json"
"""A file of samples has one `Sample` on each line, as JSON. The other has the first rank's `Trials`."""
PEAK_SUFFIX, GRAPH_BREAKS_SUFFIX = "peak.json", "graph-breaks.json"
HELPERS = "helpers"
"""Stands for the rank in the names of the files on loaders' workers and on threads that a rank waits for."""

Phase = Literal[
    "data",
    "forward",
    "backward",
    "optimiser",
    "communication",
    "collecting",
    "logging",
    "waiting",
    "python",
    "chore",
]
"""`collecting` is Python's garbage collector, and `waiting` is a wait for another thread."""
CureName = Literal[
    "replay_batches",
    "pause_collector",
    "no_anomaly_detection",
    "fewer_threads",
    "fuse_optimizer",
    "skip_syncs",
]
TensorKind = Literal["weights", "gradients", "optimiser", "activations", "other"]


class Line(NamedTuple):
    """Names a line of the user's own code."""

    file: str
    number: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.number}" + (
            "" if self.function.startswith("<") else f" in {self.function}"
        )


@dataclass
class Sample:
    step: int
    """Gives the index of the step under way."""
    ms: float
    """Is the time since the last sample. A long call into compiled code is sampled once, as it returns."""
    phase: Phase
    lines: list[Line]
    """The outermost call comes first."""
    layer: str = ""
    """Names the class of the innermost module at work."""
    is_between_graphs: bool = False
    """A compiled model was at work, and none of its graphs."""


@dataclass
class GraphBreak:
    line: Line
    reason: str
    ms: float = 0
    """Is the time that the line takes in each step, outside any graph."""


@dataclass
class Sync:
    """Describes a line at which the host waits for the GPU."""

    line: Line | None
    per_step: float


@dataclass
class Trial:
    """Holds the mean plain step of each round, with a cure and without it."""

    cure: CureName
    with_ms: list[float] = field(default_factory=list)
    without_ms: list[float] = field(default_factory=list)
    line: Line | None = None
    setting: str = ""
    """Says what the cure set, as code."""


@dataclass
class Held:
    """Adds up the tensors of one kind that one line has made."""

    kind: TensorKind
    line: Line | None
    mb: float


@dataclass
class Peak:
    """Describes the moment of a step at which its tensors take the most memory."""

    phase: Phase
    held: list[Held]
    is_on_gpu: bool = False
    failed_line: Line | None = None
    """Names the line whose operator raised an error, as one does that finds no memory."""
    batch: int = 0
    largest_batch: int = 0
    room_mb: float = 0
    """These three estimate how large one micro-batch could be, and in how much memory."""

    @property
    def mb(self) -> float:
        return sum(each.mb for each in self.held)

    def mb_by_kind(self) -> dict[TensorKind, float]:
        sizes: dict[TensorKind, float] = collections.defaultdict(float)
        for each in self.held:
            sizes[each.kind] += each.mb
        return dict(sorted(sizes.items(), key=lambda entry: -entry[1]))

    def largest_lines(self, kind: TensorKind) -> list[Held]:
        """The line that makes a gradient or the optimiser's state says nothing, so those have none."""
        own = (each for each in self.held if each.kind == kind and kind in ("activations", "other"))
        return [each for each in own if each.line and each.mb >= 0.1 * self.mb]


@dataclass
class Trials:
    trials: list[Trial] = field(default_factory=list)
    syncs: list[Sync] = field(default_factory=list)
    peak: Peak | None = None
    is_complete: bool = False
    left_out: list[str] = field(default_factory=list)
    """Says in whole sentences what could not be measured."""
