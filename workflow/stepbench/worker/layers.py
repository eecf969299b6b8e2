"""Finds the blocks of a model, for the switches that act on each."""

from __future__ import annotations

from collections.abc import Iterator

from torch import nn


def blocks(model: nn.Module) -> list[nn.Module]:
    """The repeated layers: the members of the outermost `ModuleList`s or `Sequential`s, by weight."""
    found = [list(_members(model, container)) for container in (nn.ModuleList, nn.Sequential)]
    return max(found, key=lambda members: sum(p.numel() for each in members for p in each.parameters()))


def _members(module: nn.Module, container: type[nn.Module]) -> Iterator[nn.Module]:
    for child in module.children():
        if not isinstance(module, container):
            yield from _members(child, container)
        elif isinstance(child, nn.ModuleList):  # a stage, which is never called itself
            yield from _members(child, nn.ModuleList)
        elif any(True for _ in child.parameters()):
            yield child
