"""What a workload knows of the process that it runs in."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch

SCRATCH = "STEPBENCH_SCRATCH"
"""Names a folder that a node's ranks share, and that is removed after the run."""


@dataclass(frozen=True)
class Context:
    rank: int
    world_size: int
    device: torch.device
    features: Path | None = None
    """Is the folder of extracted features, for a workload that asked for some."""
