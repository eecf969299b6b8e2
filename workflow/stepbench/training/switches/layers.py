"""Finds the blocks of a model, for the switches that act on each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def blocks(model: torch.nn.Module) -> list[torch.nn.Module]:
    """The repeated layers: the members of the outermost `ModuleList`s or `Sequential`s, by weight."""
    from torch import nn

    found = [list(_members(model, container)) for container in (nn.ModuleList, nn.Sequential)]
    return max(found, key=lambda members: sum(p.numel() for each in members for p in each.parameters()))


def _members(module: torch.nn.Module, container: type[torch.nn.Module]) -> Iterator[torch.nn.Module]:
    from torch import nn

    for child in module.children():
        if not isinstance(module, container):
            yield from _members(child, container)
        elif isinstance(child, nn.ModuleList):  # a stage, which is never called itself
            yield from _members(child, nn.ModuleList)
        elif any(True for _ in child.parameters()):
            yield child
