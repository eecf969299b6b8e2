"""Counts the FLOPs of a workload that gives none: three times its forward pass."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from stepbench import backends
from stepbench.worker.protocol import WorkerReport

BACKWARD_TOO = 3.0
COUNTED_BATCHES = 4
_PRECISIONS = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float64: "fp64"}
_ATTENTION_KERNELS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
"""Before torch 2.12, its own formula for the GPU's kernels refuses heads that share their keys."""
_TORCHS_OWN = re.compile(r"aten|prims?|profiler|_?c10d.*|_dtensor|fsdp|mkldnn|inductor|symm_mem|stepbench")
"""Matches the namespaces in which an operator's name says whether it multiplies matrices."""
_PRODUCT = re.compile(r"(^|_)(add)?b?mm($|_)|matmul|gemm|attention|convolution|linear$|rnn|_layer_fwd")
"""Matches the names of those that do. Products with a vector are too small to matter."""
_NAMED = 3


@dataclass
class FlopCount:
    """Adds up the forward passes of a few steps. Recomputation and compiling then change nothing."""

    flops: list[float] = field(default_factory=list)
    samples: list[float] = field(default_factory=list)
    """These two have one entry for each step."""
    has_frozen_layers: bool = False
    error: Exception | None = None
    by_precision: dict[str, float] = field(default_factory=dict)
    uncounted: set[str] = field(default_factory=set)
    """Names the operators that ran, have no formula, and may multiply matrices."""
    _of_this_step: float = 0

    @contextmanager
    def forward_pass(self, model: nn.Module, factor: float = BACKWARD_TOO) -> Iterator[None]:
        with counting(model) as counter, _ByPrecision(counter) as found:
            yield
        self._of_this_step += factor * counter.get_total_flops()
        if factor:
            self.uncounted |= found.uncounted
        for precision, flops in found.flops.items():
            self.by_precision[precision] = self.by_precision.get(precision, 0) + factor * flops

    @property
    def precision(self) -> str | None:
        """Gives the type in which most of the FLOPs were computed."""
        return max(self.by_precision, key=self.by_precision.__getitem__, default=None)

    def end_step(self, samples: float) -> None:
        self.flops.append(self._of_this_step)
        self.samples.append(samples)
        self._of_this_step = 0

    def add_to(self, report: WorkerReport, advice: str) -> None:
        report.has_counted_flops = True
        if self.error:
            report.warnings.append(f"FLOPs cannot be counted ({self.error!r:.200}){advice}")
            return
        if not (steps := len(self.flops)):
            return
        if self.uncounted:
            names, more = sorted(self.uncounted)[:_NAMED], len(self.uncounted) - _NAMED
            listed = ", ".join(names) + (f" and {more} more" if more > 0 else "")
            remedy = advice or "; give one with `torch.utils.flop_counter.register_flop_formula`"
            report.warnings.append(f"it has no MFU, since torch has no FLOP formula for {listed}{remedy}")
            return
        report.flops_per_step = sum(self.flops) / steps or None
        report.samples_with_flops = sum(self.samples) / steps
        if len({flops / (samples or 1) for flops, samples in zip(self.flops, self.samples)}) > 1:
            report.warnings.append(f"FLOPs vary by batch, and are estimated from {steps} of them{advice}")
        if self.has_frozen_layers:
            report.warnings.append(f"FLOPs are counted as if frozen layers trained too{advice}")


class _ByPrecision(TorchDispatchMode):
    """Files what a FLOP counter finds for each operator under the type in which that computes."""

    def __init__(self, counter: FlopCounterMode) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops: dict[str, float] = defaultdict(float)
        self.uncounted: set[str] = set()
        self._counter = counter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = self._counter.get_total_flops()
        output = func(*args, **kwargs or {})
        if added := self._counter.get_total_flops() - before:
            operand = next(each for each in args if isinstance(each, torch.Tensor))
            self.flops[precision_of(str(func), operand)] += added
        elif func.overloadpacket not in self._counter.flop_registry and _may_multiply(func):
            self.uncounted.add(func.name().partition(".")[0])
        return output


def _may_multiply(operator: Any) -> bool:
    """Nothing tells what another library's operator does, so each of them may."""
    if not _TORCHS_OWN.fullmatch(operator.namespace):
        return True
    return bool(_PRODUCT.search(operator.overloadpacket.__name__))


def precision_of(operator: str, operand: torch.Tensor) -> str:
    """Gives the type that an operator computes in. On a GPU, fp32 convolutions use TF32 by default."""
    if operand.dtype != torch.float32:
        return "fp8" if operand.dtype.itemsize == 1 else _PRECISIONS.get(operand.dtype, str(operand.dtype))
    backend = backends.of_device(torch, operand.device)
    is_tf32 = backend.convolves_in_tf32(torch) if "conv" in operator else backend.uses_tf32(torch)
    return "tf32" if is_tf32 else "fp32"


def uncompiled() -> AbstractContextManager[Any]:
    if not hasattr(torch.compiler, "set_stance"):  # before torch 2.6
        frames: Any = torch._dynamo.eval_frame
        return patch.object(frames, "set_eval_frame", lambda _: None)
    return torch.compiler.set_stance("force_eager")


@contextmanager
def counting(model: nn.Module) -> Iterator[FlopCounterMode]:
    formulas = {
        getattr(torch.ops.aten, f"_scaled_dot_product_{each}"): _attention for each in _ATTENTION_KERNELS
    }
    with ExitStack() as stack:
        # The counter knows neither the flash_attn package nor fused recurrent layers.
        attention = torch._C._nn.scaled_dot_product_attention
        stack.enter_context(patch.object(F, "scaled_dot_product_attention", attention))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):
            for library in (torch.backends.mkldnn, torch.backends.cudnn):
                stack.callback(setattr, library, "enabled", library.enabled)
                library.enabled = False  # type: ignore[attr-defined]
        yield stack.enter_context(FlopCounterMode(display=False, custom_mapping=formulas))


def _attention(query: torch.Size, key: torch.Size, value: torch.Size, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])
