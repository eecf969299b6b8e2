"""The cross-entropy over a large vocabulary, for which the logits need not be held all at once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def token_loss(x: Tensor, weight: Tensor, labels: Tensor, chunks: int) -> Tensor:
    """x: [tokens, width]; weight: [vocabulary, width]; labels: [tokens]."""
    if chunks == 1:
        return F.cross_entropy(F.linear(x, weight).float(), labels)
    is_cast = torch.is_autocast_enabled(x.device.type)
    return _InChunks.apply(
        x, weight, labels, chunks, torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype
    )  # type: ignore[no-untyped-call]


class _InChunks(torch.autograd.Function):
    """Computes the loss and its gradients chunk by chunk, so that no logits are computed twice."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, labels: Tensor, chunks: int, dtype: torch.dtype
    ) -> Tensor:
        narrow, of_weight = weight.to(dtype), torch.zeros_like(weight, dtype=torch.float32)
        losses, of_x = [], []
        for rows, wanted in zip(x.to(dtype).chunk(chunks), labels[:, None].chunk(chunks), strict=True):
            shifted = (rows @ narrow.T).float()
            shifted -= shifted.amax(1, keepdim=True)
            on_label = shifted.gather(1, wanted)
            sums = shifted.exp_().sum(1, keepdim=True)
            losses.append((sums.log() - on_label).sum())
            # These are the softmax less the label, at most 1: fp16 holds them without the loss scale.
            errors = shifted.div_(sums).to(dtype).scatter_(1, wanted, (on_label.exp() / sums - 1).to(dtype))
            del shifted
            of_x.append(errors @ narrow)
            if errors.dtype == of_weight.dtype:
                of_weight.addmm_(errors.T, rows)
            else:
                of_weight += errors.T @ rows
            del errors
        ctx.save_for_backward(torch.cat(of_x), of_weight)
        return torch.stack(losses).sum() / len(x)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        of_x, of_weight = ctx.saved_tensors
        share = gradient / len(of_x)
        return of_x.float() * share, of_weight * share, None, None, None
