"""What `torch.compile` reports of its work, and compiling block by block."""

from __future__ import annotations

import sys

import torch

from stepbench.errors import Unsupported
from stepbench.worker.layers import blocks


def compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def skipped_cuda_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["inductor"]["cudagraph_skips"]) if dynamo else 0


def compile_seconds() -> float | None:
    """None too where torch is too old to say."""
    spent = getattr(sys.modules.get("torch._dynamo.utils"), "calculate_time_spent", None)
    return spent().get("total_wall_time") if spent and compiled_graphs() else None


def compile_blocks(model: torch.nn.Module, shapes_vary: bool) -> None:
    """Blocks of one kind and size share a graph."""
    if not (found := blocks(model)):
        raise Unsupported("compile: blocks needs layers that are members of a ModuleList or a Sequential")
    for block in found:
        block.forward = torch.compile(block.forward, dynamic=shapes_vary or None)
    # Past this limit torch would leave blocks uncompiled, with no more than a warning.
    config = torch._dynamo.config
    config.cache_size_limit = max(config.cache_size_limit, 2 * len(found))
