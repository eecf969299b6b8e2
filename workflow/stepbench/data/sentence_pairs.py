"""Turns documents into masked sentence pairs, by the recipe of BERT's pre-training.

A row is [CLS] A [SEP] B [SEP], padded with zeros. Its columns:

- tokens [seq_len], already masked
- length, and first_length, which counts [CLS] A [SEP]
- masked_at [predictions], ascending, with 0 in unused slots, and labels, the tokens that stood there
- is_random: 1 when B does not follow A
"""

import functools
import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from stepbench.data.shards import Columns
from stepbench.data.tokenizer import Specials

SHORT_ROW_SHARE = 0.1
MASKED_SHARE = 0.15

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")

Sentence = list[int]


@dataclass(frozen=True)
class Pairing:
    tokenizer_json: str
    specials: Specials
    seq_len: int
    predictions: int

    def __call__(self, chunk: tuple[str, list[str]]) -> Columns:
        """Makes rows from a seed and some documents, which also supply the random second segments."""
        seed, texts = chunk
        rng = random.Random(seed)
        documents = [sentences for text in texts if (sentences := self._sentences(text))]
        pairs = [pair for number in range(len(documents)) for pair in self._pairs(documents, number, rng)]
        rows: Columns = {
            "tokens": np.zeros((len(pairs), self.seq_len), np.int32),
            "length": np.array([len(a) + len(b) + 3 for a, b, _ in pairs], np.int32),
            "first_length": np.array([len(a) + 2 for a, _, _ in pairs], np.int32),
            "masked_at": np.zeros((len(pairs), self.predictions), np.int32),
            "labels": np.zeros((len(pairs), self.predictions), np.int32),
            "is_random": np.array([is_random for _, _, is_random in pairs], np.int8),
        }
        for row, (a, b, _) in enumerate(pairs):
            tokens, masked_at, labels = self._masked(a, b, rng)
            rows["tokens"][row, : len(tokens)] = tokens
            rows["masked_at"][row, : len(labels)] = masked_at
            rows["labels"][row, : len(labels)] = labels
        return rows

    def _sentences(self, text: str) -> list[Sentence]:
        """Tokenises each sentence. One over half a row long is split, as truncating it would lose text."""
        tokenizer, most = _tokenizer(self.tokenizer_json), (self.seq_len - 3) // 2
        encoded = (tokenizer.encode(part, add_special_tokens=False).ids for part in _SENTENCE_END.split(text))
        return [ids[start : start + most] for ids in encoded for start in range(0, len(ids), most)]

    def _pairs(
        self, documents: list[list[Sentence]], number: int, rng: random.Random
    ) -> Iterator[tuple[Sentence, Sentence, bool]]:
        document, room = documents[number], self.seq_len - 3
        start = 0
        while start < len(document):
            target = rng.randint(2, room) if rng.random() < SHORT_ROW_SHARE else room
            stop = _fill(document, start, target)
            split = rng.randint(start + 1, max(start + 1, stop - 1))
            a = _joined(document[start:split])
            is_random = split == stop or rng.random() < 0.5
            if is_random:
                # Any other document; with only one, any other place in it.
                other = documents[(number + rng.randint(1, max(1, len(documents) - 1))) % len(documents)]
                first = rng.randrange(len(other))
                if other is document and first == split:
                    first = start
                b = _joined(other[first : _fill(other, first, target - len(a))])
            else:
                b = _joined(document[split:stop])
            while len(a) + len(b) > room:
                max(a, b, key=len).pop(rng.choice((0, -1)))
            yield a, b, is_random
            start = split if is_random else stop

    def _masked(self, a: Sentence, b: Sentence, rng: random.Random) -> tuple[Sentence, list[int], list[int]]:
        cls, sep, mask, vocabulary = self.specials
        tokens = [cls, *a, sep, *b, sep]
        candidates = [*range(1, len(a) + 1), *range(len(a) + 2, len(tokens) - 1)]
        count = min(self.predictions, max(1, round(MASKED_SHARE * len(tokens))))
        masked_at = sorted(rng.sample(candidates, count))
        labels = [tokens[position] for position in masked_at]
        for position in masked_at:
            draw = rng.random()
            if draw < 0.8:
                tokens[position] = mask
            elif draw < 0.9:
                tokens[position] = rng.randrange(vocabulary)
        return tokens, masked_at, labels


@functools.lru_cache(1)
def _tokenizer(serialised: str) -> Any:
    tokenizer = Tokenizer.from_str(serialised)
    # A "[SEP]" in the corpus is text, not a separator.
    tokenizer.encode_special_tokens = True
    return tokenizer


def _fill(document: list[Sentence], start: int, target: int) -> int:
    """Gives the end of the shortest run of sentences, one at least, that reaches `target` tokens."""
    stop, tokens = start + 1, len(document[start])
    while stop < len(document) and tokens < target:
        tokens += len(document[stop])
        stop += 1
    return stop


def _joined(sentences: list[Sentence]) -> Sentence:
    return list(itertools.chain.from_iterable(sentences))
