"""Reads from the graph of a loss's gradient which function that loss is."""

from __future__ import annotations

import collections
import re
from typing import Any

from torch import Tensor

from stepbench.worker.race.protocol import LossForm

_KINDS = {
    "NllLoss": "cross-entropy",
    "BinaryCrossEntropy": "binary cross-entropy",
    "MseLoss": "a squared error",
    "(SmoothL1|Huber)Loss": "a Huber loss",
    "(Cudnn)?CtcLoss": "CTC",
}


def form_of(loss: Tensor) -> LossForm:
    """It is empty for a loss that is compiled, or written with plain operators."""
    users = _users_of_each_node(loss)
    kinds = {kind for node in users for start, kind in _KINDS.items() if re.match(start, node.name())}
    form = LossForm()
    softmaxes = [node for node in users if node.name().startswith("LogSoftmax")]
    if "cross-entropy" in kinds:
        # A sum or a product beside the pick of the label spreads the target over other classes.
        if any(user.name().startswith(("Sum", "Mean", "Mul")) for node in softmaxes for user in users[node]):
            kinds.add("label smoothing or soft targets")
        logits = collections.Counter(node.next_functions[0][0] for node in softmaxes)
        if max(logits.values(), default=0) > 1:
            kinds.add("several targets for one output, as in mixup")
        picks = (node for node in users if node.name().startswith("NllLossBackward"))
        form.classes = max((_classes(node) for node in picks), default=0)
    elif softmaxes and not kinds:
        kinds.add("cross-entropy with soft targets, or written by hand")
    form.kinds = sorted(kinds)
    return form


def _classes(node: Any) -> int:
    """It asks the node that made the scores, since unpacking a saved tensor may run a checkpoint."""
    metadata = getattr(node.next_functions[0][0], "_input_metadata", None)
    return int(metadata[0].shape[-1]) if metadata else 0


def _users_of_each_node(loss: Tensor) -> dict[Any, list[Any]]:
    users: dict[Any, list[Any]] = {loss.grad_fn: []} if loss.grad_fn else {}
    waiting = list(users)
    while waiting:
        node = waiting.pop()
        for source in (source for source, _ in node.next_functions if source):
            if source not in users:
                waiting.append(source)
            users.setdefault(source, []).append(node)
    return users
