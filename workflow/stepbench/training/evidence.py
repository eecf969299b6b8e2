"""Finds out what really ran, and whether each switch acted.

One more micro-batch and update run under the profiler. That happens after the timed window, since training
stays slower once a profiler has run.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.distributed as dist

from stepbench.readers.profiles.kineto_events import TYPE_NAMES
from stepbench.records import Evidence
from stepbench.training.dropout import MATH_ATTENTION
from stepbench.training.settings import DeviceSettings, TrainingSettings
from stepbench.training.switches import HALF_TYPES

_PRODUCT = re.compile(r"aten::(mm|addmm|bmm|baddbmm|convolution|_addmm_activation)|mkldnn::_(linear|conv).*")
_FORWARD_ONLY = re.compile(
    r"aten::(linear|addmm|convolution|native_layer_norm|_scaled_dot_product_\w+(?<!backward))"
)
_ATTENTION = {
    "math": re.compile(f"aten::_scaled_dot_product_attention_math|{MATH_ATTENTION}"),
    "flash": re.compile(r"aten::(_scaled_dot_product_flash_attention|_flash_attention_forward)"),
    "efficient": re.compile(r"aten::(_scaled_dot_product_efficient_attention|_efficient_attention_forward)"),
    "cudnn": re.compile(r"aten::_scaled_dot_product_cudnn_attention"),
    "flash_attn": re.compile(r"flash_attn::|FlashAttn"),
}


@dataclass
class Observation:
    operators: Counter[str] = field(default_factory=Counter)
    product_types: Counter[str] = field(default_factory=Counter)
    recomputed: int = 0
    """Operators of the forward pass that ran inside the backward pass."""
    early_all_reduces: int = 0
    """Those before the last micro-batch."""
    sent_as: torch.dtype | None = None
    summed_as: torch.dtype | None = None

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(calls for name, calls in self.operators.items() if re.match(pattern, name))


def observe(step: Callable[[], object]) -> Observation:
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profiler:
        step()
    # The raw events: building `function_events` from them takes seconds for a large model.
    events = profiler.kineto_results.events()
    seen = Observation(Counter(event.name() for event in events))
    backward_until = 0
    all_reduces = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        name = event.name()
        if name.startswith("autograd::engine"):
            backward_until = max(backward_until, event.end_ns())
        elif name == "c10d::allreduce_":
            all_reduces += 1
        elif name == "DistributedDataParallel.forward":
            seen.early_all_reduces = all_reduces
        if _PRODUCT.fullmatch(name):
            seen.product_types.update(
                [TYPE_NAMES[kind] for kind in event.dtypes() if kind in TYPE_NAMES][-1:]
            )
        if _FORWARD_ONLY.fullmatch(name) and event.start_ns() < backward_until:
            seen.recomputed += 1
    return seen


def compiled_graphs() -> int:
    dynamo = sys.modules.get("torch._dynamo.utils")
    return int(dynamo.counters["stats"]["unique_graphs"]) if dynamo else 0


def compile_seconds() -> float | None:
    if not compiled_graphs():
        return None
    return float(sys.modules["torch._dynamo.utils"].calculate_time_spent()["total_wall_time"])


def judge(
    settings: TrainingSettings, seen: Observation, own: dict[str, tuple[bool | None, str]]
) -> dict[str, Evidence]:
    """Precision and attention are always described; the other switches only when they are on.

    `own` is what the workload says of its own switches.
    """
    evidence = {
        "precision": precision(settings, seen, bool(settings.compile)),
        "attention": _attention(settings, seen),
    }
    if settings.compile:
        ran = seen.count("Torch-Compiled Region|CompiledFunction")
        evidence["compile"] = verdict(
            bool(compiled_graphs() and ran), f"graphs compiled: {compiled_graphs()}"
        )
    if settings.fused_optimizer and settings.optimizer == "lamb":
        evidence["fused_optimizer"] = Evidence("nothing_to_act_on", "LAMB has only its multi-tensor form")
    elif settings.fused_optimizer:
        fused = [name for name in seen.operators if name.startswith("aten::_fused_") and name.endswith("_")]
        evidence["fused_optimizer"] = verdict(
            bool(fused), ", ".join(fused) or "no fused optimiser kernel ran"
        )
    if settings.activation_checkpointing:
        evidence["activation_checkpointing"] = _checkpointing(settings, seen)
    if settings.deterministic:
        on = torch.are_deterministic_algorithms_enabled()
        evidence["deterministic"] = verdict(on, f"deterministic algorithms are {'on' if on else 'off'}")
    if settings.loss_scale != "dynamic":
        scaled = seen.count("aten::_amp_foreach_non_finite_check_and_unscale_")
        evidence["loss_scale"] = (
            verdict(bool(scaled), f"{scaled} overflow checks in a step")
            if settings.precision == "fp16"
            else Evidence("nothing_to_act_on", "only fp16 scales the loss")
        )
    if settings.ranks() > 1:
        averaged = bool(seen.count("c10d::allreduce|(gloo|nccl):all_reduce"))
        joined = f"{dist.get_world_size()} ranks joined over {dist.get_backend()}"
        never = ", and never averaged their gradients; loss() must call the model that it is given"
        evidence["devices"] = verdict(averaged, joined + never * (not averaged))
    if settings.env:
        evidence["env"] = Evidence("unverified", "set in every rank; whether anything reads it is unknown")
    for name, declared in type(settings).model_fields.items():
        is_own_switch = name not in TrainingSettings.model_fields and settings.role(name) == "switch"
        if is_own_switch and getattr(settings, name) != declared.default:
            evidence[name] = Evidence("unverified", "the workload gives no evidence for it")
    return (
        evidence
        | _idle_settings(settings)
        | _gradients(settings, seen)
        | {name: verdict(*said) for name, said in own.items()}
    )


def verdict(acted: bool | None, seen: str) -> Evidence:
    return Evidence("nothing_to_act_on" if acted is None else "acted" if acted else "no_effect", seen)


def _idle_settings(settings: TrainingSettings) -> dict[str, Evidence]:
    """Those that were given a value which the other settings leave unused."""
    idle: dict[str, str] = {}
    if settings.optimizer == "sgd":
        idle |= dict.fromkeys(("betas", "eps", "bias_correction"), "SGD keeps no moments")
    if settings.precision != "fp16" or settings.loss_scale != "dynamic":
        idle["initial_loss_scale"] = "only fp16 has a dynamic loss scale"
    return {
        name: verdict(None, why)
        for name, why in idle.items()
        if getattr(settings, name) != type(settings).model_fields[name].default
    }


def _gradients(settings: TrainingSettings, seen: Observation) -> dict[str, Evidence]:
    alone = verdict(None, "there is one rank") if settings.ranks() == 1 else None
    at_once = verdict(None, "there is one micro-batch") if settings.accumulation == 1 else None
    evidence = {}
    if settings.allreduce == "every_micro_batch":
        early = seen.early_all_reduces
        evidence["allreduce"] = (
            alone or at_once or verdict(early > 0, f"all-reduces per micro-batch: {early}")
        )
    if wanted := HALF_TYPES.get(settings.allreduce_dtype):
        evidence["allreduce_dtype"] = alone or verdict(seen.sent_as == wanted, f"sent as {seen.sent_as}")
    if wanted := HALF_TYPES.get(settings.accumulate_dtype):
        evidence["accumulate_dtype"] = at_once or verdict(
            seen.summed_as == wanted, f"summed as {seen.summed_as}"
        )
    return evidence


def precision(settings: DeviceSettings, seen: Observation, compiled: bool) -> Evidence:
    if not seen.product_types:
        # CUDA graphs and generated GEMM kernels bypass the operators.
        return Evidence("unverified" if compiled else "nothing_to_act_on", "no matrix product was seen")
    text = "matrix products: " + ", ".join(f"{n} in {kind}" for kind, n in seen.product_types.most_common())
    if settings.precision in ("bf16", "fp16"):
        return verdict(settings.precision in seen.product_types, text)
    if settings.device == "cpu":
        return verdict("fp32" in seen.product_types, text)
    # This variable overrides torch's flag inside cuBLAS.
    tf32 = torch.backends.cuda.matmul.allow_tf32 and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    as_asked = "fp32" in seen.product_types and tf32 == (settings.precision == "tf32")
    return verdict(as_asked, f"{text}; TF32 is {'on' if tf32 else 'off'}")


def _attention(settings: TrainingSettings, seen: Observation) -> Evidence:
    ran = [backend for backend, pattern in _ATTENTION.items() if seen.count(pattern)]
    if ran:
        return verdict(
            settings.attention == "auto" or ran == [settings.attention], f"{' and '.join(ran)} ran"
        )
    if settings.compile:
        return Evidence("unverified", "no attention operator is visible in the compiled code")
    if settings.attention == "auto":
        return Evidence("nothing_to_act_on", "the model does not call scaled_dot_product_attention")
    return Evidence("no_effect", "the model does not call scaled_dot_product_attention")


def _checkpointing(settings: TrainingSettings, seen: Observation) -> Evidence:
    if seen.recomputed:
        return Evidence("acted", f"{seen.recomputed} forward operators ran again in the backward pass")
    if settings.compile:
        return Evidence("unverified", "recomputation is not visible in the compiled code")
    return Evidence(
        "no_effect", "nothing was recomputed; blocks must be members of a ModuleList or a Sequential"
    )
