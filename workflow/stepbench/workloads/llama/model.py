"""Llama 3 (Grattafiori et al., 2024). Queries, keys and values are one product, as are SwiGLU's inputs."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.workloads.llama.loss import token_loss
from stepbench.workloads.llama.settings import Size

NORM_EPS = 1e-5
ROPE_BASE = 500_000
FIRST_CONTEXT = 8192
"""The context length that the model had before its RoPE wavelengths were stretched."""


def rotations(size: Size, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Gives RoPE's cosines and sines, [length, 1, half a head]."""
    half = size.width // size.heads // 2
    frequencies = ROPE_BASE ** -(torch.arange(half, device=device) / half)
    # A wave that fits that length four times stays, and one that does not fit once is stretched in full.
    kept = ((FIRST_CONTEXT * frequencies / (2 * math.pi) - 1) / 3).clamp(0, 1)
    angles = (
        torch.arange(length, device=device)[:, None, None]
        * frequencies
        * (kept + (1 - kept) / size.rope_factor)
    )
    return angles.cos(), angles.sin()


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """x: [batch, length, heads, head]. An element is paired with the one half a head away."""
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.heads, self.key_heads, head = size.heads, size.key_heads, size.width // size.heads
        self.attention_norm = nn.RMSNorm(size.width, NORM_EPS)
        self.qkv = nn.Linear(size.width, (size.heads + 2 * size.key_heads) * head, bias=False)
        self.attention_out = nn.Linear(size.width, size.width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(size.width, NORM_EPS)
        self.gate_and_up = nn.Linear(size.width, 2 * size.feed_forward, bias=False)
        self.down = nn.Linear(size.feed_forward, size.width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """x: [batch, length, width]."""
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (self.heads + 2 * self.key_heads, -1))
        turning, v = heads.split([self.heads + self.key_heads, self.key_heads], 2)
        q, k = rotated(turning, cos, sin).split([self.heads, self.key_heads], 2)
        x = x + self.attention_out(
            _attention(*(each.transpose(1, 2) for each in (q, k, v))).transpose(1, 2).flatten(2)
        )
        gate, up = self.gate_and_up(self.feed_forward_norm(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


def _attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attends causally. For a GPU's efficient kernel it repeats k and v, as GQA would fall back to `math`."""
    if not q.is_cpu and _efficient_is_best(q.dtype != torch.float32):
        k, v = (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in (k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.shape[1] != k.shape[1])


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _efficient_is_best(is_half: bool) -> bool:
    flags = torch.backends.cuda
    has_flash = is_half and flags.flash_sdp_enabled() and torch.cuda.get_device_capability() >= (8, 0)
    return flags.mem_efficient_sdp_enabled() and not has_flash


class Llama(nn.Module):
    def __init__(self, size: Size, loss_chunks: int = 1) -> None:
        super().__init__()
        self.size, self.loss_chunks = size, loss_chunks
        # The layers' own first values would take minutes to draw, and then be replaced.
        with torch.device("meta"):
            self.tokens = nn.Embedding(size.vocabulary, size.width)
            self.blocks = nn.ModuleList(Block(size) for _ in range(size.layers))
            self.norm = nn.RMSNorm(size.width, NORM_EPS)
            self.head = None if size.is_tied else nn.Linear(size.width, size.vocabulary, bias=False)
        for layer in self.modules():
            for name, blank in list(layer.named_parameters(recurse=False)):
                values = (
                    torch.empty(blank.shape).normal_(std=0.02) if blank.ndim > 1 else torch.ones(blank.shape)
                )
                setattr(layer, name, nn.Parameter(values))

    def forward(self, tokens: Tensor, labels: Tensor | None = None) -> Tensor:
        """tokens and labels: [batch, length]. Gives the mean loss, or without labels the logits."""
        x, turns = self.tokens(tokens), rotations(self.size, tokens.shape[1], tokens.device)
        for block in self.blocks:
            x = block(x, *turns)
        x, weight = self.norm(x), (self.tokens if self.head is None else self.head).weight
        if labels is None:
            return F.linear(x, weight)
        return token_loss(x.flatten(0, 1), weight, labels.flatten(), self.loss_chunks)


def training_flops(size: Size, length: int) -> int:
    """Counts one row's forward and backward FLOPs. As in PaLM's MFU, attention's masked half counts too."""
    head = size.width // size.heads
    block = size.width * (2 * size.width + 2 * size.key_heads * head + 3 * size.feed_forward + 2 * length)
    return 3 * 2 * length * (size.layers * block + size.width * size.vocabulary)
