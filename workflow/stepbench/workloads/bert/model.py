"""BERT for pre-training (Devlin et al., 2019).

Queries, keys and values come from one product, and the vocabulary head sees only the masked positions.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stepbench.training import packed_attention
from stepbench.training.dropout import Dropout, attention
from stepbench.workloads.bert.settings import Size

NORM_EPS = 1e-12
NO_LABEL = -100


class Packing(NamedTuple):
    places: Tensor
    """The indices of the real tokens in the padded rows."""
    starts: Tensor
    """[batch + 1]: where each row starts among the real tokens."""


class Block(nn.Module):
    def __init__(self, size: Size, dropout: float) -> None:
        super().__init__()
        self.heads = size.heads
        self.dropout = Dropout(dropout)
        self.qkv = nn.Linear(size.width, 3 * size.width)
        self.attention_out = nn.Linear(size.width, size.width)
        self.attention_norm = nn.LayerNorm(size.width, eps=NORM_EPS)
        self.up = nn.Linear(size.width, 4 * size.width)
        self.down = nn.Linear(4 * size.width, size.width)
        self.out_norm = nn.LayerNorm(size.width, eps=NORM_EPS)

    def forward(self, x: Tensor, mask: Tensor | None, packing: Packing | None = None) -> Tensor:
        """x: [batch, length, width], or with a `packing`, [real tokens, width].

        mask: [batch, 1, 1, length], true for real tokens.
        """
        qkv = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        attended = self._attend(qkv, mask) if packing is None else self._attend_packed(qkv, mask, packing)
        x = self.attention_norm(x + self.dropout(self.attention_out(attended)))
        return self.out_norm(x + self.dropout(self.down(F.gelu(self.up(x)))))

    def _attend(self, qkv: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        return attention(q, k, v, mask, self.dropout).transpose(1, 2).flatten(2)

    def _attend_packed(self, qkv: Tensor, mask: Tensor | None, packing: Packing) -> Tensor:
        assert mask is not None
        if packed_attention.kernel(qkv):
            (q, k, v), rate = qkv.unbind(1), self.dropout.p * self.training
            return packed_attention.attend(q, k, v, packing.starts, mask.shape[-1], rate).flatten(1)
        padded = qkv.new_zeros(mask.numel(), *qkv.shape[1:]).index_copy_(0, packing.places, qkv)
        return (
            self._attend(padded.unflatten(0, (len(mask), -1)), mask)
            .flatten(0, 1)
            .index_select(0, packing.places)
        )


class Bert(nn.Module):
    def __init__(self, size: Size, vocabulary: int, positions: int = 512, dropout: float = 0.1) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, size.width)
        self.positions = nn.Embedding(positions, size.width)
        self.segments = nn.Embedding(2, size.width)
        self.embedding_norm = nn.LayerNorm(size.width, eps=NORM_EPS)
        self.embedding_dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(Block(size, dropout) for _ in range(size.layers))
        self.pooler = nn.Linear(size.width, size.width)
        self.next_sentence = nn.Linear(size.width, 2)
        self.transform = nn.Linear(size.width, size.width)
        self.transform_norm = nn.LayerNorm(size.width, eps=NORM_EPS)
        self.vocabulary_bias = nn.Parameter(torch.zeros(vocabulary))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def forward(
        self,
        tokens: Tensor,
        segments: Tensor,
        masked_at: Tensor,
        labels: Tensor,
        is_random: Tensor,
        real: Tensor | None = None,
        places: Tensor | None = None,
        token_weight: Tensor | None = None,
    ) -> Tensor:
        """Gives the mean masked-token loss plus the mean next-sentence loss.

        tokens, segments and real (absent when no row is padded): [batch, length]. masked_at (indices into
        the flattened tokens) and labels (NO_LABEL in unused slots): [slots]. is_random: [batch].
        places, the indices of the real tokens, packs them; `masked_at` then counts real tokens only.
        token_weight: these masked tokens over the mean of the step's micro-batches, where it has several.
        """
        length = tokens.shape[1]
        if places is None:
            x = self.tokens(tokens) + self.segments(segments) + self.positions.weight[:length]
        else:
            x = (
                self.tokens(tokens.take(places))
                + self.segments(segments.take(places))
                + self.positions(places % length)
            )
        x = self.embedding_dropout(self.embedding_norm(x))
        mask = None if real is None else real[:, None, None, :]
        packing = (
            None
            if places is None or real is None
            else Packing(places, F.pad(real.sum(1).cumsum(0), (1, 0)).int())
        )
        for block in self.blocks:
            x = block(x, mask, packing)

        firsts = x[:, 0] if packing is None else x.index_select(0, packing.starts[:-1])
        masked = self.transform_norm(F.gelu(self.transform(x.flatten(0, -2).index_select(0, masked_at))))
        token_logits = F.linear(masked, self.tokens.weight, self.vocabulary_bias)
        pair_logits = self.next_sentence(torch.tanh(self.pooler(firsts)))
        token_loss = F.cross_entropy(token_logits, labels, ignore_index=NO_LABEL)
        if token_weight is not None:
            token_loss = token_loss * token_weight
        return token_loss + F.cross_entropy(pair_logits, is_random)


def training_flops(size: Size, vocabulary: int, lengths: list[int], predictions: int) -> int:
    """Counts forward and backward FLOPs for rows of these real lengths, with `predictions` masks in all."""
    width = size.width
    block = sum(12 * length * width**2 + 2 * length**2 * width for length in lengths)
    heads = predictions * (width**2 + width * vocabulary) + len(lengths) * (width**2 + 2 * width)
    return 3 * 2 * (size.layers * block + heads)
