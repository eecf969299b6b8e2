"""Traces the operators that a step runs."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from stepbench.switches.trace import TYPE_NAMES, OperatorTrace
from stepbench.worker.compiling import compiled_graphs, skipped_cuda_graphs

_PRODUCT = re.compile(r"aten::(mm|addmm|bmm|baddbmm|convolution|_addmm_activation)|mkldnn::_(linear|conv).*")
_ALLOCATION = "[memory]"
_FORWARD_ONLY = re.compile(
    r"aten::(linear|addmm|convolution|native_layer_norm|_scaled_dot_product_\w+(?<!backward))"
)


@contextmanager
def tracing(trace: OperatorTrace) -> Iterator[None]:
    """Fills in the trace once the step has been taken."""
    replay = torch.cuda.CUDAGraph.replay

    def counted(graph: Any) -> None:
        trace.replays += 1
        replay(graph)

    on_cpu = getattr(trace.device, "type", None) == "cpu"
    profiler: Any = torch.autograd.profiler.profile(
        record_shapes=True, use_kineto=True, profile_memory=on_cpu
    )
    with patch.object(torch.cuda.CUDAGraph, "replay", counted), profiler:
        yield
    # The raw events: building `function_events` from them takes seconds for a large model.
    events = sorted(profiler.kineto_results.events(), key=lambda event: _span(event)[0])
    changes = (event.nbytes() for event in events if event.name() == _ALLOCATION)
    trace.allocated_bytes = max(itertools.accumulate(changes, initial=0))
    calls, products = Counter[str](), Counter[str]()
    backward_until = all_reduces = 0
    for event in events:
        name, (start, end) = event.name(), _span(event)
        if "::" in name:  # the rest are the device's kernels and the user's own labels
            calls[f"{name} {event.shapes()} {event.dtypes()}"] += 1
        if name.startswith("aten::_scaled_mm") and event.dtypes()[0].startswith("c10::Float8"):
            products["fp8"] += 1
        if name.startswith("autograd::engine"):
            backward_until = max(backward_until, end)
        elif name in ("c10d::allreduce_", "c10d::_reduce_scatter_base_"):
            all_reduces += 1
        elif name in ("DistributedDataParallel.forward", "FSDP::root_pre_forward"):
            trace.early_all_reduces = all_reduces
        if _PRODUCT.fullmatch(name):
            products.update([TYPE_NAMES[kind] for kind in event.dtypes() if kind in TYPE_NAMES][-1:])
        if _FORWARD_ONLY.fullmatch(name) and start < backward_until:
            trace.recomputed += 1
    trace.operators, trace.calls = dict(Counter(event.name() for event in events)), dict(calls)
    trace.product_types, trace.graphs = dict(products.most_common()), compiled_graphs()
    trace.skips = skipped_cuda_graphs()


def _span(event: Any) -> tuple[int, int]:
    if hasattr(event, "start_ns"):
        return event.start_ns(), event.start_ns() + event.duration_ns()
    return event.start_us(), event.start_us() + event.duration_us()  # before torch 2.4
