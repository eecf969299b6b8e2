"""What one step really ran, and what that shows of a switch."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Literal

TYPE_NAMES = {
    "float": "fp32",
    "c10::BFloat16": "bf16",
    "c10::Half": "fp16",
    "double": "fp64",
    **{f"c10::Float8_{kind}": "fp8" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")},
}
"""Our name for each type, by the profiler's."""


@dataclass(frozen=True)
class Evidence:
    """Says whether a switch acted, and what was seen."""

    state: Literal["acted", "in_effect", "no_effect", "nothing_to_act_on", "unverified"]
    seen: str


def verdict(acted: bool | None, seen: str) -> Evidence:
    """None for `acted` means that the switch had nothing to act on."""
    return Evidence("nothing_to_act_on" if acted is None else "acted" if acted else "no_effect", seen)


@dataclass(frozen=True)
class Loader:
    workers: int
    pins_memory: bool
    keeps_workers: bool


@dataclass
class OperatorTrace:
    """Sums up one step that ran under torch's profiler."""

    device: Any = None
    operators: dict[str, int] = field(default_factory=dict)
    """Counts the calls of each operator, by its name."""
    calls: dict[str, int] = field(default_factory=dict)
    """Counts them by name, shapes and types."""
    product_types: dict[str, int] = field(default_factory=dict)
    """Counts the matrix products of each type, the most frequent first."""
    recomputed: int = 0
    """Counts the operators of the forward pass that ran inside the backward pass."""
    allocated_bytes: int = 0
    """On a CPU, gives the most that the step's own allocations took at once."""
    early_all_reduces: int = 0
    """Counts the all-reduces before the last micro-batch."""
    graphs: int = 0
    """Counts the graphs that the process has compiled."""
    replays: int = 0
    """Counts the replays of CUDA graphs."""
    skips: int = 0
    """Counts the CUDA graphs that Inductor was asked to record, and did not."""
    tf32: bool | None = None
    """Says whether matrix products may use TF32. It is None on a device without that mode."""
    loader: Loader | None = None
    """Describes a script's DataLoader, if one was seen."""

    # Only our trainer knows these.
    sent_as: Any = None
    summed_as: Any = None
    mesh: tuple[int, int] = (1, 1)
    """Under sharding, gives the replicas and the ranks that share each."""
    held_share: float = 1

    @property
    def precision(self) -> str:
        """Gives the type of most matrix products. It is empty if none was seen, as inside a CUDA graph."""
        most = next(iter(self.product_types), "")
        return "tf32" if most == "fp32" and self.tf32 else most

    @property
    def is_compiled(self) -> bool:
        """Says whether compiled code ran in the step, which hides the operators inside it."""
        return bool(self.graphs and self.count("Torch-Compiled Region|CompiledFunction"))

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(calls for name, calls in self.operators.items() if re.match(pattern, name))

    def types_of(self, pattern: str) -> set[str]:
        calls = [call for call in self.calls if re.match(pattern, call)]
        return {ours for theirs, ours in TYPE_NAMES.items() if any(f"'{theirs}'" in call for call in calls)}
