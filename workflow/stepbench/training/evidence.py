"""Finds out whether each switch acted, from one more micro-batch and update under the profiler."""

from collections.abc import Callable

import torch
import torch.distributed as dist

from stepbench import switches
from stepbench.records import Evidence, RankReport, digest
from stepbench.settings.names import hooks
from stepbench.settings.training import TrainingSettings
from stepbench.switches.base import Observation, StepOptions, verdict
from stepbench.training import devices
from stepbench.worker.operators import observing, traits


def observe(step: Callable[[], object], device: torch.device, options: StepOptions) -> Observation:
    with observing(seen := Observation(options=options)):
        step()
    seen.tf32 = devices.backend(device).uses_tf32(torch)
    return seen


def add_traits(report: RankReport, settings: TrainingSettings, seen: Observation) -> None:
    """What another point's run is set against, to tell whether a switch made a difference."""
    helpers, *state = traits()
    report.step_digest = digest([seen.calls, helpers, state])
    report.unasked = switches.unasked(settings, seen)


def judge(
    settings: TrainingSettings, seen: Observation, own: dict[str, tuple[bool | None, str]]
) -> dict[str, Evidence]:
    """`own` is what the workload says of its own switches."""
    evidence = switches.step_evidence(settings, seen)
    if hooks(settings).ranks() > 1:
        averaged = bool(seen.count("c10d::(allreduce|_?reduce_scatter)|(gloo|nccl):all_reduce"))
        joined = f"{dist.get_world_size()} ranks joined over {dist.get_backend()}"
        never = ", and never averaged their gradients; loss() must call the model that it is given"
        evidence["devices"] = verdict(averaged, joined + never * (not averaged))
    if settings.env:
        evidence["env"] = Evidence("unverified", "set in every rank; whether anything reads it is unknown")
    for name, declared in type(settings).model_fields.items():
        is_own_switch = (name not in TrainingSettings.model_fields or settings._is_taken(name)) and hooks(
            settings
        ).role(name) == "switch"
        if is_own_switch and getattr(settings, name) != declared.default:
            evidence[name] = Evidence("unverified", "the workload gives no evidence for it")
    for name in ("betas", "eps", "bias_correction") if settings.optimizer == "sgd" else ():
        if getattr(settings, name) != type(settings).model_fields[name].default:
            evidence[name] = verdict(None, "SGD keeps no moments")
    return evidence | {name: verdict(*said) for name, said in own.items()}
