"""DiT with adaLN-Zero. The patch embedding is a linear layer, which equals the usual strided convolution."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.workloads.dit.settings import Size

CHANNELS = 4
TIME_FEATURES = 256
NORM_EPS = 1e-6


def modulated(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    # A GPU's autocast would widen a bf16 stream here. The norm's kernel adds up in fp32 by itself.
    with torch.autocast(x.device.type, enabled=False):
        return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:], eps=NORM_EPS), 1 + scale)


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.heads = size.heads
        self.modulation = nn.Linear(size.width, 6 * size.width)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.attention_out = nn.Linear(size.width, size.width)
        self.up = nn.Linear(size.width, 4 * size.width)
        self.down = nn.Linear(4 * size.width, size.width)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        """x: [batch, tokens, width]; condition: [batch, width], after its SiLU."""
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition)[:, None].chunk(6, -1)
        qkv = self.qkv(modulated(x, shift, scale)).unflatten(-1, (3, self.heads, -1))
        attended = F.scaled_dot_product_attention(*(part.transpose(1, 2) for part in qkv.unbind(2)))
        x = torch.addcmul(x, gate, self.attention_out(attended.transpose(1, 2).flatten(2)))
        hidden = F.gelu(self.up(modulated(x, mlp_shift, mlp_scale)), approximate="tanh")
        return torch.addcmul(x, mlp_gate, self.down(hidden))


class DiT(nn.Module):
    def __init__(
        self, size: Size, latent_size: int, classes: int = 1000, stream: torch.dtype = torch.float32
    ) -> None:
        """The label `classes` stands for no class. `stream` is the type that passes from block to block."""
        super().__init__()
        self.patch, self.stream = size.patch, stream
        self.patches = nn.Linear(CHANNELS * size.patch**2, size.width)
        # Frozen, and a parameter all the same: the published counts include it.
        self.positions = nn.Parameter(
            grid_positions(latent_size // size.patch, size.width), requires_grad=False
        )
        self.time_in = nn.Linear(TIME_FEATURES, size.width)
        self.time_out = nn.Linear(size.width, size.width)
        self.labels = nn.Embedding(classes + 1, size.width)
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.depth))
        self.modulation = nn.Linear(size.width, 2 * size.width)
        self.out = nn.Linear(size.width, 2 * CHANNELS * size.patch**2)

        for name, module in self.named_modules():
            if name in ("time_in", "time_out", "labels"):
                nn.init.normal_(module.weight, std=0.02)
            elif name == "out" or name.endswith("modulation"):
                nn.init.zeros_(module.weight)
            elif isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(self, latents: Tensor, times: Tensor, labels: Tensor) -> Tensor:
        """latents: [batch, 4, side, side]; times and labels: [batch].

        Gives [batch, 8, side, side]: the predicted noise, then the value that sets the variance.
        """
        angles = times[:, None] * _frequencies(TIME_FEATURES // 2, times.device).float()
        time = self.time_out(F.silu(self.time_in(torch.cat([angles.cos(), angles.sin()], -1))))
        condition = F.silu(time + self.labels(labels))

        x = self.patches(F.pixel_unshuffle(latents, self.patch).flatten(2).transpose(1, 2)) + self.positions
        x = x if self.stream == torch.float32 else x.to(self.stream)
        for block in self.blocks:
            x = block(x, condition)
        x = self.out(modulated(x, *self.modulation(condition)[:, None].chunk(2, -1)))

        batch, _, side, _ = latents.shape
        grid = x.view(batch, side // self.patch, side // self.patch, self.patch, self.patch, 2 * CHANNELS)
        return grid.permute(0, 5, 1, 3, 2, 4).reshape(batch, 2 * CHANNELS, side, side)


def grid_positions(side: int, width: int) -> Tensor:
    """[side x side, width]: sines and cosines of the column, then of the row."""
    angles = torch.arange(side)[:, None] * _frequencies(width // 4)
    waves = torch.cat([angles.sin(), angles.cos()], -1).float()
    return torch.cat([waves.repeat(side, 1), waves.repeat_interleave(side, 0)], -1)


def _frequencies(count: int, device: torch.device | None = None) -> Tensor:
    return 10_000 ** -(torch.arange(count, dtype=torch.float64, device=device) / count)


def training_flops(size: Size, latent_size: int) -> int:
    """Counts forward and backward FLOPs for one image."""
    tokens, width = (latent_size // size.patch) ** 2, size.width
    block = 12 * tokens * width**2 + 2 * tokens**2 * width + 6 * width**2
    ends = 3 * CHANNELS * tokens * size.patch**2 * width + TIME_FEATURES * width + 3 * width**2
    return 3 * 2 * (size.depth * block + ends)
