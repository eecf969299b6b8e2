"""Finds out what really ran, and whether each switch acted.

One more micro-batch and update run under the profiler. That happens after the timed window, since training
stays slower once a profiler has run.
"""

import multiprocessing
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import torch.distributed as dist

from stepbench.readers.profiles.kineto_events import TYPE_NAMES
from stepbench.records import Evidence, RankReport, digest
from stepbench.setting_names import hooks
from stepbench.training import switches
from stepbench.training.settings import TrainingSettings
from stepbench.training.switches.base import StepOptions, verdict

_PRODUCT = re.compile(r"aten::(mm|addmm|bmm|baddbmm|convolution|_addmm_activation)|mkldnn::_(linear|conv).*")
_FORWARD_ONLY = re.compile(
    r"aten::(linear|addmm|convolution|native_layer_norm|_scaled_dot_product_\w+(?<!backward))"
)


@dataclass
class Observation:
    device: torch.device
    options: StepOptions
    """What was asked of the step."""
    operators: Counter[str] = field(default_factory=Counter)
    product_types: Counter[str] = field(default_factory=Counter)
    recomputed: int = 0
    """Operators of the forward pass that ran inside the backward pass."""
    early_all_reduces: int = 0
    """Those before the last micro-batch."""
    sent_as: torch.dtype | None = None
    summed_as: torch.dtype | None = None
    calls: Counter[str] = field(default_factory=Counter)
    """By operator, shapes and types."""

    def count(self, pattern: str | re.Pattern[str]) -> int:
        return sum(calls for name, calls in self.operators.items() if re.match(pattern, name))


def observe(step: Callable[[], object], device: torch.device, options: StepOptions) -> Observation:
    with torch.autograd.profiler.profile(record_shapes=True, use_kineto=True) as profiler:
        step()
    # The raw events: building `function_events` from them takes seconds for a large model.
    events = profiler.kineto_results.events()
    seen = Observation(device, options, Counter(event.name() for event in events))
    backward_until = 0
    all_reduces = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        name = event.name()
        if "::" in name:  # the rest are the device's kernels and the user's own labels
            seen.calls[f"{name} {event.shapes()} {event.dtypes()}"] += 1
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


def add_traits(report: RankReport, settings: TrainingSettings, seen: Observation) -> None:
    """What another point's run is set against, to tell whether a switch made a difference."""
    helpers = len(multiprocessing.active_children())
    state = [
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.benchmark,
        torch.get_num_threads(),
    ]
    report.step_digest = digest([seen.calls, helpers, state])
    for switch, value in switches.of(settings):
        if value is False and (found := switch.evidence(True, settings, seen)) and found.state == "acted":
            report.unasked[switch.name] = found.seen


def judge(
    settings: TrainingSettings, seen: Observation, own: dict[str, tuple[bool | None, str]]
) -> dict[str, Evidence]:
    """`own` is what the workload says of its own switches."""
    evidence = switches.step_evidence(settings, seen)
    if hooks(settings).ranks() > 1:
        averaged = bool(seen.count("c10d::allreduce|(gloo|nccl):all_reduce"))
        joined = f"{dist.get_world_size()} ranks joined over {dist.get_backend()}"
        never = ", and never averaged their gradients; loss() must call the model that it is given"
        evidence["devices"] = verdict(averaged, joined + never * (not averaged))
    if settings.env:
        evidence["env"] = Evidence("unverified", "set in every rank; whether anything reads it is unknown")
    for name, declared in type(settings).model_fields.items():
        is_own_switch = name not in TrainingSettings.model_fields and hooks(settings).role(name) == "switch"
        if is_own_switch and getattr(settings, name) != declared.default:
            evidence[name] = Evidence("unverified", "the workload gives no evidence for it")
    for name in ("betas", "eps", "bias_correction") if settings.optimizer == "sgd" else ():
        if getattr(settings, name) != type(settings).model_fields[name].default:
            evidence[name] = verdict(None, "SGD keeps no moments")
    return evidence | {name: verdict(*said) for name, said in own.items()}
