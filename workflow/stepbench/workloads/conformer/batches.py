"""Turns utterances into augmented, padded batches."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from stepbench.data.filter_banks import MELS, Frames, subsampled
from stepbench.data.order import micro_batches
from stepbench.data.utterances import Utterances
from stepbench.training.workload import Batch
from stepbench.worker.context import Context
from stepbench.workloads.conformer.model import NO_LABEL
from stepbench.workloads.conformer.settings import Settings

WARP_FRAMES = 5
MASK_WIDTHS = (40, 30)
"""The exclusive limits on a mask's width in time and in frequency. Each axis gets two masks."""
TIME_MULTIPLE = 8
"""Lengths are padded to this: attention kernels branch on it, which would make a graph recompile."""


def batch_rows(lengths: NDArray[Any], settings: Settings, context: Context) -> Iterator[NDArray[np.int64]]:
    if not settings.bucketing:
        yield from micro_batches(len(lengths), int(settings.batch), settings.seed, context)
        return
    # All ranks draw from the same bucket, so that none waits for another's longer utterances.
    by_length, size = np.argsort(lengths, kind="stable"), int(settings.batch) * context.world_size
    for (bucket,) in micro_batches(
        -(-len(lengths) // size), 1, settings.seed, replace(context, rank=0, world_size=1)
    ):
        first = min(bucket * size, max(0, len(lengths) - size))
        yield by_length.take(np.arange(first + context.rank, first + size, context.world_size), mode="wrap")


@dataclass
class Batches(torch.utils.data.Dataset[Batch]):
    """Makes a batch from its number and rows. Its randomness does not depend on the loader's workers."""

    utterances: Utterances
    settings: Settings
    rank: int

    def __getitem__(self, key: tuple[int, NDArray[np.int64]]) -> Batch:
        number, rows = key
        random = np.random.default_rng([self.settings.seed % 2**64, self.rank, number])
        utterances = [self.utterances[row] for row in rows.tolist()]
        frames = [len(features) for features, _ in utterances]
        tokens = [len(transcript) for _, transcript in utterances]
        time = -(-subsampled(max(frames)) // TIME_MULTIPLE) * TIME_MULTIPLE
        features = np.zeros((len(rows), 4 * time + 6, MELS), np.float32)
        end = self.utterances.vocabulary - 1
        prompts = np.full((len(rows), max(tokens) + 1), end)
        labels = np.full((len(rows), max(tokens) + 1), NO_LABEL)
        for row, (spectrum, transcript) in enumerate(utterances):
            features[row, : len(spectrum)] = (
                augmented(spectrum, random) if self.settings.spec_augment else spectrum
            )
            prompts[row, 1 : len(transcript) + 1] = transcript
            labels[row, : len(transcript) + 1] = [*transcript, end]
        worker = torch.utils.data.get_worker_info()
        return {
            "features": torch.from_numpy(features),
            "lengths": torch.tensor([subsampled(count) for count in frames]),
            "prompts": torch.from_numpy(prompts),
            "labels": torch.from_numpy(labels),
            # Lists stay on the host, where CTC wants its lengths.
            "frames": frames,
            "tokens": tokens,
            "workers": worker.num_workers if worker else 0,
        }


def augmented(spectrum: Frames, random: np.random.Generator) -> Frames:
    """Applies the recipe's SpecAugment (Park et al., 2019): a bicubic time warp, then masks of the mean."""
    count = len(spectrum)
    if count > 2 * WARP_FRAMES:
        centre = int(random.integers(WARP_FRAMES, count - WARP_FRAMES))
        moved = centre + int(random.integers(-WARP_FRAMES, WARP_FRAMES)) + 1
        halves = (spectrum[:centre], moved), (spectrum[centre:], count - moved)
        resized = [
            Image.fromarray(half).resize((MELS, length), Image.Resampling.BICUBIC) for half, length in halves
        ]
        spectrum = np.concatenate([np.asarray(half) for half in resized])
    else:
        spectrum = spectrum.copy()
    mean = spectrum.mean()
    for view, limit in zip((spectrum, spectrum.T), MASK_WIDTHS, strict=True):
        for margin, width in random.integers(limit, size=(2, 2)):
            if margin < len(view):
                start = random.integers(len(view) - margin)
                view[start : start + width] = mean
    return spectrum
