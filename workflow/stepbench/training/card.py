"""The machine card: what the devices reach on a large product, a copy and an all-reduce."""

import functools
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

from stepbench.records import Peaks
from stepbench.switches.precision import Precision, half_type
from stepbench.training.devices import synchronise

ROUND_S = 0.05
ROUNDS = 3
"""How often a measurement is repeated. The fastest round counts."""
LONGEST_CALL_S = 0.02
"""Once a call takes longer than this, no larger product is tried."""


def measure(device: torch.device) -> Peaks:
    gemm_tflops, switch = {}, Precision()
    for precision in ("fp32", "tf32", "bf16", "fp16"):
        if not switch.refusal(precision, device):
            switch.configure_torch(precision, device)
            gemm_tflops[precision] = _gemm_tflops(half_type(precision) or torch.float32, device)

    ranks = dist.get_world_size() if dist.is_initialized() else 1
    # The buffer is larger than any cache.
    source = torch.ones(2**28 if device.type != "cpu" else max(2**22, 2**27 // ranks), device=device)
    target = torch.empty_like(source)
    peaks = Peaks(gemm_tflops, 2 * source.nbytes / _seconds(lambda: target.copy_(source), device) / 1e9)
    if ranks > 1:
        part = source[: len(source) // 4]
        seconds = _seconds(lambda: dist.all_reduce(part), device)
        peaks.all_reduce_gb_per_s = 2 * (ranks - 1) / ranks * part.nbytes / seconds / 1e9
    return peaks


def _gemm_tflops(dtype: torch.dtype, device: torch.device) -> float:
    """Gives the best rate over square sizes, on random numbers: zeros draw less power and run faster."""
    best = 0.0
    for size in (128, 512, 1024, 2048) if device.type == "cpu" else (2048, 4096, 8192):
        x, weight, out = torch.randn(3, size, size, device=device).to(dtype)
        seconds = _seconds(functools.partial(torch.mm, x, weight.T, out=out), device)
        best = max(best, 2 * size**3 / seconds / 1e12)
        if seconds > LONGEST_CALL_S:
            break
    return best


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    """Gives the time per call on the slowest rank, so that all ranks take the same decisions."""

    def timed(calls: int) -> float:
        synchronise(device)
        started = time.perf_counter()
        for _ in range(calls):
            call()
        synchronise(device)
        seconds = torch.tensor((time.perf_counter() - started) / calls, device=device)
        if dist.is_initialized():
            dist.all_reduce(seconds, dist.ReduceOp.MAX)
        return float(seconds)

    timed(1)
    calls = 1 + int(ROUND_S / timed(1))
    return min(timed(calls) for _ in range(ROUNDS))
