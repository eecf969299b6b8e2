"""Finds and changes the blocks of a model, for the switches that act on each."""

from __future__ import annotations

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from stepbench.switches.base import Run, ScriptHooks

if TYPE_CHECKING:
    from torch import nn

COMPILED_CALL, _OWN_FORWARD = "_compiled_by_stepbench", "_forward_before_stepbench"
"""These are the attributes that we add to a script's modules."""
_changed_blocks: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def blocks(model: nn.Module) -> list[nn.Module]:
    """The repeated layers: the members of the outermost `ModuleList`s or `Sequential`s, by weight."""
    from torch import nn

    found = [list(_members(model, container)) for container in (nn.ModuleList, nn.Sequential)]
    return max(found, key=lambda members: sum(p.numel() for each in members for p in each.parameters()))


def unwrapped(module: nn.Module) -> nn.Module:
    """Gives the model without the shells of DDP, `torch.compile` and trainers, which hold no weight."""
    while next(module.parameters(recurse=False), None) is None:
        weighty = [child for child in module.children() if next(child.parameters(), None) is not None]
        if len(weighty) != 1 or not any(True for _ in weighty[0].children()):
            break
        module = weighty[0]
    return module


def replace_forward(block: nn.Module, forward: Run) -> None:
    vars(block).setdefault(_OWN_FORWARD, vars(block).get("forward"))
    block.forward = forward
    _changed_blocks.add(block)


@contextmanager
def own_forwards() -> Iterator[None]:
    """Meanwhile every block has its own `forward` again."""
    ours = {
        block: {name: vars(block)[name] for name in ("forward", _OWN_FORWARD)} for block in _changed_blocks
    }
    for block in ours:
        _take_ours_out(vars(block))
    try:
        yield
    finally:
        for block, attributes in ours.items():
            vars(block).update(attributes)


def keep_out_of_copies(script: ScriptHooks) -> None:
    """Gives a copied or pickled block its own `forward` again. Ours would go on using the original."""
    from torch import nn

    def without_ours(get_state: Run) -> Run:
        def own_state(block: nn.Module) -> dict[str, Any]:
            state = get_state(block)
            state.pop(COMPILED_CALL, None)
            _take_ours_out(state)
            return state

        return own_state

    script.wrap(nn.Module, "__getstate__", without_ours)


def _take_ours_out(attributes: dict[str, Any]) -> None:
    if _OWN_FORWARD in attributes:
        del attributes["forward"]
        if own := attributes.pop(_OWN_FORWARD):
            attributes["forward"] = own


def _members(module: nn.Module, container: type[nn.Module]) -> Iterator[nn.Module]:
    from torch import nn

    for child in module.children():
        if not isinstance(module, container):
            yield from _members(child, container)
        elif isinstance(child, nn.ModuleList):  # a stage, which is never called itself
            yield from _members(child, nn.ModuleList)
        elif any(True for _ in child.parameters()):
            yield child
