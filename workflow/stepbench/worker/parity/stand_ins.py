"""What a parity pass puts in place of dropout, and of the narrow types."""

from __future__ import annotations

import functools
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

HALVES = (torch.float16, torch.bfloat16)
KINKED = (nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.Hardtanh, nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d)
_NOT_THE_MODELS = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/", "<")


@contextmanager
def fixed_dropout(layers: Mapping[int, str]) -> Iterator[set[str]]:
    """Replaces dropout by scaling with the share kept. Gives each rate that eager code asks for, and where.

    Each kernel and each layout draws its mask in its own way, so no seed would make two of them agree.
    `layers` has the name of each module, by its `id`.
    """
    attention, rates = F.scaled_dot_product_attention, set[str]()

    def scaled(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not (training and p):
            return input
        # What the backward pass recomputes has been seen, from another line.
        if not torch.compiler.is_compiling() and torch._C._current_graph_task_id() == -1:
            rates.add(f"{float(p)} {_place(layers)}")
        return input.mul_(1 - p) if inplace else input * (1 - p)

    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Any = None,
        dropout_p: float = 0,
        *more: Any,
        **named: Any,
    ) -> Tensor:
        return scaled(attention(query, key, value, attn_mask, 0.0, *more, **named), dropout_p)

    def torch_dropout(input: Tensor, p: float, train: bool) -> Tensor:
        return scaled(input, p, train)

    dropouts = dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout"), scaled)
    named = dropouts | {"scaled_dot_product_attention": attend}
    stand_ins = {id(getattr(F, name)): stand_in for name, stand_in in named.items()}
    with ExitStack() as patches:
        patches.enter_context(patch.object(torch, "dropout", torch_dropout))
        # A module may have imported one of them by name.
        others = (each for name, each in list(sys.modules.items()) if name.partition(".")[0] != "torch")
        for module in (F, *(each for each in others if type(each) is type(F))):
            for name in [name for name, value in vars(module).items() if id(value) in stand_ins]:
                patches.enter_context(patch.object(module, name, stand_ins[id(vars(module)[name])]))
        yield rates


def draw_as_eager_code_does() -> None:
    from torch._inductor import config

    config.fallback_random = True


def batch_norm(layers: Iterable[tuple[str, nn.Module]], accumulates: bool) -> str:
    """Names a batch norm layer that takes the statistics of each micro-batch, or gives an empty text."""
    for name, module in layers:
        is_whole = isinstance(module, nn.SyncBatchNorm) and not accumulates
        if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.training and not is_whole:
            return name
    return ""


def generator_states() -> list[list[int]]:
    states = [torch.get_rng_state()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state())
    return [state.tolist() for state in states]


def users_line() -> str:
    """Names the innermost line outside torch."""
    for frame, number in traceback.walk_stack(sys._getframe()):
        if not frame.f_code.co_filename.startswith(_NOT_THE_MODELS):
            return f"{Path(frame.f_code.co_filename).name}:{number}"
    return ""


def _place(layers: Mapping[int, str]) -> str:
    """Names the innermost layer that is at work, and the innermost line outside torch."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    layer = next(filter(None, (layers.get(id(each)) for each in owners)), "")
    return f"{layer} ({users_line()})".lstrip()


class Widened(TorchDispatchMode):
    """Gives fp32 to whatever asks for a half type, in a workload's own casts and its own autocast too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.saw_kink, self.narrow_operator = False, ""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.saw_kink = self.saw_kink or _is_kink(func)
        if kwargs and kwargs.get("dtype") in HALVES:
            kwargs = kwargs | {"dtype": torch.float32}
        output = func(*args, **kwargs or {})
        if isinstance(output, Tensor) and output.dtype in HALVES and _is_product(func):
            self.narrow_operator = str(func)
        return output


def widen_the_default_type() -> AbstractContextManager[object]:
    """Gives fp32 to the tensors that take the default type, since no operator is told of that."""
    set_default = torch.set_default_dtype
    return patch.object(
        torch, "set_default_dtype", lambda kind: set_default(torch.float32 if kind in HALVES else kind)
    )


def widen_layers(layers: Iterable[tuple[str, nn.Module]]) -> None:
    """Widens the weights that were loaded in a half type, and so never asked for one."""
    for _, layer in layers:
        for tensor in (*layer.parameters(recurse=False), *layer.buffers(recurse=False)):
            if tensor.dtype in HALVES and type(tensor) in (Tensor, nn.Parameter):
                tensor.data = tensor.data.float()


@functools.cache
def _is_product(operator: object) -> bool:
    return bool(re.match(r"aten\.(mm|addmm|bmm|baddbmm|convolution)\.", str(operator)))


@functools.cache
def _is_kink(operator: object) -> bool:
    return bool(re.match(r"aten\.(.*relu|hardtanh|.*max_pool|sgn|topk|argmax)", str(operator)))
