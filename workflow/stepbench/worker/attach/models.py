"""Finds a script's models among all that is alive, since compiled code may never show one."""

from __future__ import annotations

import gc
import re

import torch
from torch import Tensor, nn

from stepbench.switches.layers import unwrapped
from stepbench.worker.protocol import COPY

_SHELLS = re.compile(r"\b_(orig_mod|checkpoint_wrapped_module|fsdp_wrapped_module)\.")
Layers = list[tuple[str, nn.Module]]


def find_layers(stepped: dict[int, Tensor]) -> tuple[Layers, Layers]:
    """Gives the layers of the smallest models that hold those weights, and the layers beside them."""
    alive = _alive()
    layers = _trained(stepped, alive)
    return layers, _beside(layers, alive)


def _trained(stepped: dict[int, Tensor], alive: list[nn.Module]) -> Layers:
    holdings = [
        (each, [id(weight) for weight in each.parameters() if id(weight) in stepped]) for each in alive
    ]
    tops, left = [], set(stepped)
    for module, held in sorted(holdings, key=lambda entry: (-len(entry[1]), len(list(entry[0].modules())))):
        if left.intersection(held):
            tops.append(unwrapped(module))
            left.difference_update(held)
    tops.sort(key=lambda top: (type(top).__name__, [tuple(each.shape) for each in top.parameters()]))
    prefixes = [
        f"{type(top).__name__}{number}" if len(tops) > 1 else "" for number, top in enumerate(tops, 1)
    ]
    return [layer for top, prefix in zip(tops, prefixes) for layer in _layers(top, prefix)]


def _beside(layers: Layers, alive: list[nn.Module]) -> Layers:
    """Gives the layers of the modules around the trained models, and of copies, as a moving average has."""
    own = {module for _, module in layers}
    inner = {child for module in own for child in module.children()}
    forms, found = {_form(top) for top in own - inner}, dict[nn.Module, str]()
    copies = [each for each in alive if each not in own and _form(each) in forms]
    for copy in copies:
        found.update((layer, name) for name, layer in _layers(copy, COPY))
    around = (each for each in alive if each not in own and not own.isdisjoint(each.modules()))
    for outer in sorted(around, key=lambda each: -len(list(each.modules()))):
        for name, layer in _layers(outer, type(outer).__name__):
            if layer not in own:
                found.setdefault(layer, name)
    return [(name, layer) for layer, name in found.items()]


def _alive() -> list[nn.Module]:
    gc.unfreeze()  # The collector does not list what the script has frozen.
    alive = [
        each for each in gc.get_objects() if issubclass(type(each), nn.Module) and "_modules" in vars(each)
    ]
    return [each for each in alive if not isinstance(each, torch.fx.GraphModule)] or alive


def _layers(top: nn.Module, prefix: str) -> Layers:
    return [
        (_SHELLS.sub("", f"{name}.").rstrip("."), each) for name, each in top.named_modules(prefix=prefix)
    ]


def _form(module: nn.Module) -> tuple[object, ...]:
    return type(module), *(name for name, _ in module.named_parameters())
