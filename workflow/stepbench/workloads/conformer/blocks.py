"""Pre-norm blocks. Throughout, x is [batch, time, width] and `real` is [batch, time], false on padding."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.training.dropout import Dropout
from stepbench.workloads.conformer.settings import Size


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """[positions, width], with sines and cosines interleaved."""
    angles = positions[:, None] * torch.exp(
        torch.arange(0, width, 2, device=positions.device) * -math.log(1e4) / width
    )
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def convolve(layer: nn.Module, x: Tensor) -> Tensor:
    """Convolves. Compiled, it calls torch's own kernels, forward and backward, whatever the length.

    Inductor's lowering of a convolution's backward pass guards on the exact strides, and so on the length.
    Torch 2.11 does not know the annotation, and keeps to one graph without it.
    """
    with torch.fx.traceback.annotate({"fallback_to_eager": True}):
        return layer(x)


def _heads(x: Tensor, parts: int, heads: int) -> list[Tensor]:
    return [part.transpose(1, 2) for part in x.unflatten(-1, (parts, heads, -1)).unbind(2)]


def feed_forward(size: Size, dropout: float, activation: nn.Module) -> nn.Sequential:
    return nn.Sequential(
        nn.LayerNorm(size.width),
        nn.Linear(size.width, size.feed_forward),
        activation,
        Dropout(dropout),
        nn.Linear(size.feed_forward, size.width),
        Dropout(dropout),
    )


class Attention(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.heads = size.heads
        self.norm = nn.LayerNorm(size.width)
        self.query = nn.Linear(size.width, size.width)
        self.key_value = nn.Linear(size.width, 2 * size.width)
        self.out = nn.Sequential(nn.Linear(size.width, size.width), Dropout(dropout))

    def forward(self, x: Tensor, real: Tensor | None, memory: Tensor | None = None) -> Tensor:
        """Attends to `memory`, or else to x. Without `real` it is causal, which also hides padding."""
        x = self.norm(x)
        (q,) = _heads(self.query(x), 1, self.heads)
        k, v = _heads(self.key_value(x if memory is None else memory), 2, self.heads)
        mask = None if real is None else real[:, None, None, :]
        return self.out(
            F.scaled_dot_product_attention(q, k, v, mask, is_causal=real is None).transpose(1, 2).flatten(2)
        )


class RelativeAttention(nn.Module):
    """Attends by relative position, as Transformer-XL (Dai et al., 2019), with those scores as a bias."""

    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.heads = size.heads
        self.norm = nn.LayerNorm(size.width)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.distance = nn.Linear(size.width, size.width, bias=False)
        shape = (size.heads, size.width // size.heads)
        self.content_bias = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.distance_bias = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.out = nn.Sequential(nn.Linear(size.width, size.width), Dropout(dropout))

    def forward(self, x: Tensor, real: Tensor, distances: Tensor) -> Tensor:
        """distances: [2 x time - 1, width], for query less key from time - 1 down to 1 - time."""
        q, k, v = _heads(self.qkv(self.norm(x)), 3, self.heads)
        time = x.shape[1]
        by_distance = self.distance(distances).unflatten(-1, (self.heads, -1))
        scores = torch.einsum(
            "bhqd,rhd->bhqr", (q + self.distance_bias[:, None]) * q.shape[-1] ** -0.5, by_distance
        )
        steps = torch.arange(time, device=x.device)
        bias = scores.gather(-1, (time - 1 - steps[:, None] + steps).expand(*scores.shape[:2], -1, -1))
        bias = bias.masked_fill(~real[:, None, None, :], -math.inf)
        attended = F.scaled_dot_product_attention((q + self.content_bias[:, None]).to(k.dtype), k, v, bias)
        return self.out(attended.transpose(1, 2).flatten(2))


class Convolution(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size.width)
        self.gate = nn.Linear(size.width, 2 * size.width)
        self.depthwise = nn.Conv1d(
            size.width, size.width, size.kernel, padding=size.kernel // 2, groups=size.width
        )
        self.batch_norm = nn.BatchNorm1d(size.width)
        self.out = nn.Sequential(nn.Linear(size.width, size.width), Dropout(dropout))

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        # Zeroed here, padding looks to the kernel like the end of the utterance.
        gated = F.glu(self.gate(self.norm(x))) * real[..., None]
        mixed = convolve(self.depthwise, gated.transpose(1, 2))
        return self.out(F.silu(self.batch_norm(mixed)).transpose(1, 2))


class ConformerBlock(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.first = feed_forward(size, dropout, nn.SiLU())
        self.attention = RelativeAttention(size, dropout)
        self.convolution = Convolution(size, dropout)
        self.second = feed_forward(size, dropout, nn.SiLU())
        self.norm = nn.LayerNorm(size.width)

    def forward(self, x: Tensor, real: Tensor, distances: Tensor) -> Tensor:
        x = x.add(self.first(x), alpha=0.5)
        x = x + self.attention(x, real, distances)
        x = x + self.convolution(x, real)
        return self.norm(x.add(self.second(x), alpha=0.5))


class TransformerBlock(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(size, dropout)
        self.feed_forward = feed_forward(size, dropout, nn.ReLU())

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = x + self.attention(x, real)
        return x + self.feed_forward(x)


class DecoderBlock(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.attention = Attention(size, dropout)
        self.cross_attention = Attention(size, dropout)
        self.feed_forward = feed_forward(size, dropout, nn.ReLU())

    def forward(self, x: Tensor, memory: Tensor, real_memory: Tensor) -> Tensor:
        x = x + self.attention(x, None)
        x = x + self.cross_attention(x, real_memory, memory)
        return x + self.feed_forward(x)
