"""Trades a second forward pass for the memory of activations."""

from __future__ import annotations

import functools
import weakref
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from stepbench.switches.base import (
    LEAST_PROMISE,
    BaseSwitch,
    Edit,
    Place,
    Run,
    ScriptFacts,
    ScriptHooks,
    Setup,
)
from stepbench.switches.layers import blocks, keep_out_of_copies, replace_forward, unwrapped
from stepbench.switches.trace import Evidence, OperatorTrace, verdict

if TYPE_CHECKING:
    import torch


class ActivationCheckpointing(BaseSwitch):
    name = "activation_checkpointing"
    choices = (False, True)
    default = False
    description = "recompute each block in the backward pass"
    position = 120
    suits_few_scripts = True

    def worth_trying(self, place: Place) -> list[bool]:
        return [False, True]

    def promise(self, seen: ScriptFacts) -> float:
        """It saves memory and no time, so it comes last."""
        return LEAST_PROMISE

    def apply_to_model(self, value: bool, model: torch.nn.Module, setup: Setup) -> None:
        if value:
            _recompute_blocks(model)

    def attach(self, value: bool, script: ScriptHooks) -> None:
        import torch

        changed: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()

        def with_recomputed_blocks(model: object, run: Run) -> Run:
            if isinstance(model, torch.nn.Module) and torch.is_grad_enabled() and model not in changed:
                changed.add(model)
                _recompute_blocks(unwrapped(model))
            return run

        keep_out_of_copies(script)
        script.around_model_calls(with_recomputed_blocks)

    def edit(self, value: bool, device_type: str) -> Edit:
        line = "x = torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)"
        return Edit("where the model calls each block", [line], "gradient_checkpointing=True")

    def evidence(self, value: bool, setup: Setup, trace: OperatorTrace) -> Evidence | None:
        if not value:
            return None
        if trace.recomputed:
            return verdict(True, f"{trace.recomputed} forward operators ran again in the backward pass")
        if trace.is_compiled:
            return Evidence("unverified", "recomputation is not visible in the compiled code")
        return verdict(
            False, "nothing was recomputed; blocks must be members of a ModuleList or a Sequential"
        )


def _recompute_blocks(model: torch.nn.Module) -> None:
    for block in blocks(model):
        replace_forward(block, _recomputed(block))


def _recomputed(block: torch.nn.Module) -> Run:
    import torch
    from torch.utils.checkpoint import checkpoint

    plain = functools.partial(checkpoint, block.forward, use_reentrant=False)
    norms = [each for each in block.modules() if getattr(each, "track_running_stats", False)]

    def with_norms(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():  # Compiled code changes a buffer only once.
            return plain(*args, **kwargs)
        return plain(*args, context_fn=lambda: (nullcontext(), _StatisticsHeld(norms)), **kwargs)

    return with_norms if norms else plain


class _StatisticsHeld:
    """Keeps a batch from counting twice in the running statistics. Each backward pass enters it anew."""

    def __init__(self, norms: list[Any]) -> None:
        self._norms = norms

    def __enter__(self) -> None:
        self._before = [(norm.momentum, norm.num_batches_tracked.clone()) for norm in self._norms]
        for norm in self._norms:
            norm.momentum = 0.0

    def __exit__(self, *error: object) -> None:
        for norm, (momentum, count) in zip(self._norms, self._before):
            norm.momentum = momentum
            norm.num_batches_tracked.copy_(count)
