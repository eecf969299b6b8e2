"""Finds out whether each switch acted. Training stays slower once a profiler has run, so this comes last."""

from __future__ import annotations

import hashlib
import json
import multiprocessing

import torch

from stepbench import backends
from stepbench.switches.trace import OperatorTrace
from stepbench.worker.loop import TrainingLoop
from stepbench.worker.operators import tracing
from stepbench.worker.protocol import WorkerReport
from stepbench.worker.recorder import Steps
from stepbench.worker.step_memory import LastingTensors


def gather(loop: TrainingLoop, device: torch.device, report: WorkerReport) -> Steps:
    lasting = LastingTensors(loop.trained_parameters(), loop.optimizers()) if device.type == "cpu" else None
    with tracing(trace := OperatorTrace(device)):
        yield from loop.observed_step()
    if lasting:
        report.tensor_memory_mb = (lasting.surviving_bytes() + trace.allocated_bytes) / 2**20
    report.operators = sorted(trace.operators)
    trace.tf32 = backends.of_device(torch, device).uses_tf32(torch)
    loop.complete_trace(trace)
    for switch, value in loop.setup.switches:
        if found := switch.evidence(value, loop.setup, trace) or switch.own_use(value, loop.setup, trace):
            report.evidence[switch.name] = found
        if warning := switch.warning(value, trace):
            report.warnings.append(warning)
    report.step_digest = _digest(trace)
    loop.add_evidence(trace, report)


def _digest(trace: OperatorTrace) -> str:
    """Covers the operators, and the state of the process that a switch may change without a trace in them."""
    state = [
        len(multiprocessing.active_children()),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        torch.get_num_threads(),
    ]
    return hashlib.sha256(json.dumps([trace.calls, state], sort_keys=True).encode()).hexdigest()[:16]
