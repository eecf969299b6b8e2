"""The evidence for those settings of a training workload that are not built-in switches."""

import torch.distributed as dist

from stepbench.settings.spec import Spec
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

_OPTIMIZER_SETTINGS = ("optimizer", "lr", "betas", "eps", "weight_decay", "bias_correction")
_SETTINGS_OF_MOMENTS = ("betas", "eps", "bias_correction")


def of_settings(
    spec: Spec, trace: OperatorTrace, own: dict[str, tuple[bool | None, str]], has_own_optimizer: bool
) -> dict[str, Evidence]:
    """Gives the evidence by setting. `own` is what the workload says of its own switches."""
    fields = type(spec.settings).model_fields
    changed = [name for name, field in fields.items() if getattr(spec.settings, name) != field.default]
    evidence = {}
    if spec.ranks() > 1:
        averaged = bool(trace.count("c10d::(allreduce|_?reduce_scatter)|(gloo|nccl):all_reduce"))
        seen = f"{dist.get_world_size()} ranks joined over {dist.get_backend()}"
        if not averaged:
            seen += ", and never averaged their gradients; loss() must call the model that it is given"
        evidence["devices"] = verdict(averaged, seen)
    if spec.ours.env:
        evidence["env"] = Evidence("unverified", "set in every rank; whether anything reads it is unknown")
    for name in changed:
        if name in _OPTIMIZER_SETTINGS and has_own_optimizer:
            evidence[name] = Evidence("unverified", "the workload makes its own optimiser")
        elif name in _SETTINGS_OF_MOMENTS and spec.ours.optimizer == "sgd":
            evidence[name] = verdict(None, "SGD keeps no moments")
        elif name in spec.own_names() and spec.role(name) == "switch":
            evidence[name] = Evidence("unverified", "the workload gives no evidence for it")
    return evidence | {name: verdict(*said) for name, said in own.items()}


def taken_names(spec: Spec) -> list[str]:
    """Says which settings of ours do not act, since the class has given them a meaning of its own."""
    return [
        f"the class's `{name}` is not stepbench's setting of that name, which stays `{ours}`"
        for name, ours in spec.settings._shadowed.items()
        if ours
    ]
