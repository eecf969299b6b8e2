"""What `torch.compile` reports of its work."""

from __future__ import annotations

import sys


def compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def skipped_cuda_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["inductor"]["cudagraph_skips"]) if dynamo else 0


def compile_seconds() -> float | None:
    """Gives the time spent compiling, or None if nothing was compiled or torch is too old to say."""
    spent = getattr(sys.modules.get("torch._dynamo.utils"), "calculate_time_spent", None)
    return spent().get("total_wall_time") if spent and compiled_graphs() else None
