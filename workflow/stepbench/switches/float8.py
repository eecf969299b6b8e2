"""Linear layers in fp8, through torchao: each tensor is scaled by its own largest value in every step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from stepbench.errors import Unsupported
from stepbench.switches.layers import blocks

if TYPE_CHECKING:
    from torch import nn

MULTIPLE = 16
"""Of both sizes of a weight, as the kernels ask."""


def convert(model: nn.Module) -> None:
    """Converts the blocks' linear layers, which spares embeddings and heads. Without blocks, all are."""
    from torch import nn

    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError as error:
        raise Unsupported(f'precision: fp8 needs torchao ({error}); `pip install "stepbench[fp8]"`') from None

    inside = {layer for block in blocks(model) or model.children() for layer in block.modules()}
    chosen = {
        layer
        for layer in inside
        if type(layer) is nn.Linear and not any(size % MULTIPLE for size in layer.weight.shape)
    }
    if not chosen:
        raise Unsupported(
            f"precision: fp8 needs an nn.Linear whose sizes are multiples of {MULTIPLE}, in the model's "
            "ModuleList or Sequential if it has one, and there is none"
        )
    # The number of tokens is a size of the weights' gradient, and may be any.
    config = Float8LinearConfig(pad_inner_dim=True)
    convert_to_float8_training(model, module_filter_fn=lambda layer, _: layer in chosen, config=config)
