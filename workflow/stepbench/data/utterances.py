"""Utterances by index: normalised features, and tokens."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from stepbench.data.filter_banks import FRAMES_PER_S, MELS, Frames
from stepbench.data.shards import Features


class Utterances(Protocol):
    vocabulary: int
    lengths: NDArray[Any]
    """Each utterance's length in frames."""
    token_counts: NDArray[Any]

    def __getitem__(self, row: int) -> tuple[Frames, list[int]]: ...


class StoredUtterances:
    def __init__(self, folder: Path) -> None:
        self._features = features = Features(folder)
        self.vocabulary: int = features.facts[0]["vocabulary"]
        parts = [features.part(number) for number in range(len(features.facts))]
        self.lengths: NDArray[Any] = np.concatenate([part["frame_counts"] for part in parts])
        self._parts = np.repeat(np.arange(len(parts)), [len(part["frame_counts"]) for part in parts])
        self._frame_ends = np.concatenate([part["frame_counts"].cumsum() for part in parts])
        self.token_counts: NDArray[Any] = np.concatenate([part["token_counts"] for part in parts])
        self._token_ends = np.concatenate([part["token_counts"].cumsum() for part in parts])

        sums, squares = (np.sum([facts[name] for facts in features.facts], 0) for name in ("sums", "squares"))
        mean = sums / self.lengths.sum()
        deviation = np.sqrt(np.maximum(squares / self.lengths.sum() - mean**2, 0)).clip(min=1e-20)
        self._mean, self._scale = mean.astype(np.float32), (1 / deviation).astype(np.float32)

    def __getitem__(self, row: int) -> tuple[Frames, list[int]]:
        part = self._features.part(int(self._parts[row]))
        frame_end = self._frame_ends[row]
        token_end = self._token_ends[row]
        frames = part["frames"][frame_end - self.lengths[row] : frame_end]
        return (frames - self._mean) * self._scale, part["tokens"][
            token_end - self.token_counts[row] : token_end
        ].tolist()


class RandomUtterances:
    """Holds synthetic utterances of one length, with about three tokens a second, as in AISHELL."""

    def __init__(self, seconds: float, vocabulary: int, seed: int) -> None:
        random, rows, frames = np.random.default_rng(seed % 2**64), 128, round(seconds * FRAMES_PER_S)
        self.vocabulary = vocabulary
        self.lengths: NDArray[Any] = np.full(rows, frames)
        self._frames = random.standard_normal((rows, frames, MELS), np.float32)
        self._tokens = random.integers(2, vocabulary - 1, (rows, round(3.2 * seconds)))
        self.token_counts: NDArray[Any] = np.full(rows, self._tokens.shape[1])

    def __getitem__(self, row: int) -> tuple[Frames, list[int]]:
        return self._frames[row], self._tokens[row].tolist()
