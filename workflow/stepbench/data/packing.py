"""Packs documents into full rows of tokens, for a model that predicts the next one."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from stepbench.data.shards import Columns

_tokenizer = functools.cache(Tokenizer.from_str)


@dataclass(frozen=True)
class Encoding:
    """Tokenises documents into one stream, with `end` after each. It is sent to worker processes."""

    tokenizer: str
    end: int

    def __call__(self, documents: list[str]) -> NDArray[np.int32]:
        encode = _tokenizer(self.tokenizer).encode
        each_ones = (encode(text, add_special_tokens=False).ids for text in documents)
        return np.array([token for ids in each_ones if ids for token in (*ids, self.end)], np.int32)


def packed(streams: Iterable[NDArray[Any]], seq_len: int) -> Iterator[Columns]:
    """Cuts `tokens` [rows, seq_len + 1]; a row's last label starts the next. What fills no row is dropped."""
    rest = np.zeros(0, np.int32)
    for stream in streams:
        rest = np.concatenate([rest, stream])
        if rows := max(0, len(rest) - 1) // seq_len:
            yield {"tokens": rest[seq_len * np.arange(rows)[:, None] + np.arange(seq_len + 1)]}
            rest = rest[rows * seq_len :]
