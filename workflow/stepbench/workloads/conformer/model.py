"""U2 (Zhang et al., 2020), and its loss. Token 0 is CTC's blank; the last starts and ends a transcript."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.data.filter_banks import MELS, subsampled
from stepbench.training.dropout import Dropout
from stepbench.workloads.conformer.blocks import (
    ConformerBlock,
    DecoderBlock,
    TransformerBlock,
    convolve,
    sinusoids,
)
from stepbench.workloads.conformer.settings import Size

CTC_WEIGHT = 0.3
SMOOTHING = 0.1
NO_LABEL = -1


class U2(nn.Module):
    def __init__(self, size: Size, vocabulary: int, encoder: str = "conformer", dropout: float = 0.1) -> None:
        super().__init__()
        self.width = size.width
        self.is_conformer = encoder == "conformer"
        self.subsample = nn.Sequential(
            nn.Conv2d(1, size.width, 3, 2), nn.Conv2d(size.width, size.width, 3, 2)
        )
        self.project = nn.Linear(size.width * subsampled(MELS), size.width)
        self.dropout = Dropout(dropout)
        block = ConformerBlock if self.is_conformer else TransformerBlock
        self.encoder = nn.ModuleList(block(size, dropout) for _ in range(size.encoder_blocks))
        self.encoder_norm = nn.LayerNorm(size.width)
        self.ctc = nn.Linear(size.width, vocabulary)
        self.tokens = nn.Embedding(vocabulary, size.width)
        self.decoder = nn.ModuleList(DecoderBlock(size, dropout) for _ in range(size.decoder_blocks))
        self.decoder_norm = nn.LayerNorm(size.width)
        self.out = nn.Linear(size.width, vocabulary)
        nn.init.normal_(self.tokens.weight, std=size.width**-0.5)

    def forward(self, features: Tensor, lengths: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """features: [batch, frames, 80]; lengths: [batch], after subsampling; prompts: [batch, tokens].

        Gives log-probabilities: CTC's, [batch, time, vocabulary], and the decoder's, one per prompt token.
        """
        x = features[:, None]
        for layer in self.subsample:
            x = F.relu(convolve(layer, x))
        x = self.project(x.transpose(1, 2).flatten(2)).float()
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        memory = self.encode(x, real)

        y = self._positioned(self.tokens(prompts))
        for block in self.decoder:
            y = block(y, memory, real)
        ctc, decoded = self.ctc(memory), self.out(self.decoder_norm(y))
        return ctc.float().log_softmax(-1), decoded.float().log_softmax(-1)

    def encode(self, x: Tensor, real: Tensor) -> Tensor:
        """x: [batch, time, width], subsampled; real: [batch, time], false on padding."""
        if self.is_conformer:
            distances = torch.arange(x.shape[1] - 1, -x.shape[1], -1, device=x.device)
            x = self.dropout(x * self.width**0.5)
            context = [real, self.dropout(sinusoids(distances, self.width))]
        else:
            x, context = self._positioned(x), [real]
        for block in self.encoder:
            x = block(x, *context)
        return self.encoder_norm(x)

    def _positioned(self, x: Tensor) -> Tensor:
        return self.dropout(
            x * self.width**0.5 + sinusoids(torch.arange(x.shape[1], device=x.device), self.width)
        )


def joint_loss(ctc: Tensor, decoded: Tensor, labels: Tensor, times: list[int], tokens: list[int]) -> Tensor:
    """Gives the weighted CTC and decoder loss. Both are summed and divided by batch size, not by length.

    labels: [batch, tokens + 1]: the transcript, the end token, then NO_LABEL.
    """
    known = labels.clamp(min=0)
    alignment = F.ctc_loss(ctc.transpose(0, 1), known, times, tokens, reduction="sum")  # type: ignore[arg-type]
    # The KL divergence from 0.9 on the label and 0.1 / (V - 1) elsewhere; torch's `label_smoothing` differs.
    other = SMOOTHING / (decoded.shape[-1] - 1)
    entropy = -(1 - SMOOTHING) * math.log(1 - SMOOTHING) - SMOOTHING * math.log(other)
    on_label = decoded.gather(-1, known[..., None])[..., 0]
    divergence = -(1 - SMOOTHING - other) * on_label - other * decoded.sum(-1) - entropy
    return (CTC_WEIGHT * alignment + (1 - CTC_WEIGHT) * (divergence * (labels != NO_LABEL)).sum()) / len(
        labels
    )


def training_flops(size: Size, vocabulary: int, encoder: str, frames: list[int], tokens: list[int]) -> int:
    """Counts forward and backward FLOPs for utterances of these real lengths."""
    width, is_conformer = size.width, encoder == "conformer"
    feed_forward = 2 * width * size.feed_forward
    # All utterances of a batch share the projection of the distances.
    total = size.encoder_blocks * (2 * subsampled(max(frames)) - 1) * width**2 if is_conformer else 0
    for frame_count, token_count in zip(frames, tokens, strict=True):
        time, steps = subsampled(frame_count), token_count + 1
        total += (
            9 * width * ((frame_count - 1) // 2) * ((MELS - 1) // 2) + 10 * time * subsampled(MELS) * width**2
        )
        per_time = 4 * width**2 + 2 * time * width + feed_forward
        if is_conformer:
            per_time += feed_forward + (2 * time - 1) * width + 3 * width**2 + size.kernel * width
        decoder = steps * (6 * width**2 + 2 * (steps + time) * width + feed_forward) + 2 * time * width**2
        total += size.encoder_blocks * time * per_time + size.decoder_blocks * decoder
        total += (time + steps) * width * vocabulary
    return 3 * 2 * total
