"""Turns what the workers of a parity pass left into the records that are stored."""

import dataclasses
import io
import math
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stepbench.records import write_whole
from stepbench.records.probe import Probe, Trail
from stepbench.worker.protocol import BUCKETS, UNSEEN_SAMPLE, Sketches, WorkerReport, rank_file

_RAW_FILES = ("sums", "starts", "buffers", "keys", "samples")


def probe_of(reports: list[WorkerReport], rank: int, folder: Path) -> Probe:
    every = _sketches(reports)
    found, steps = every[rank], len(every[rank].rows) - 1
    sums = _of_all_shards(every, rank, folder, "sums", (steps, 2))
    starts = np.linalg.norm(_of_all_shards(every, rank, folder, "starts", (2,)).astype(float), axis=2)
    # A loss that cannot be seen leaves the gradients and updates to tell.
    losses = [[step.loss if step.has_loss else 0 for step in each.steps[:steps]] for each in reports]
    return Probe(
        losses=np.array(losses, float).mean(0),
        names=np.array(found.names),
        gradients=sums[:, 0],
        updates=sums[:, 1],
        weights=starts[0],
        own_weights=starts[1],
        dropout=np.array(found.dropout),
        rows=np.array([each.rows[:steps] for each in every]).sum(0),
        loss_draws=np.array(found.loss_draws),
        batch_norm=np.array(found.batch_norm),
        has_kinks=np.array(found.has_kinks),
        buffer_names=np.array(found.buffers),
        buffers=_floats(folder, rank, "buffers", (steps + 1, len(found.buffers), BUCKETS)),
        layers=np.array([[each.name, each.kind, str(each.shape), each.line] for each in found.outputs]),
        outputs=np.array([each.sums for each in found.outputs], float),
        is_guessed=np.array(found.is_guessed),
    )


def trail_of(reports: list[WorkerReport], folder: Path) -> Trail:
    every = _sketches(reports)
    first, keys = (
        every[0],
        {each.name: np.zeros((each.shape or [1])[0], np.int64) for each in every[0].tensors},
    )
    for rank in reversed(range(len(every))):
        own, start = _whole_numbers(folder, rank, "keys"), 0
        for tensor in every[rank].tensors:
            if len(keys.get(tensor.name, ())) == (tensor.shape or [1])[0]:
                keys[tensor.name][tensor.first_row :][: tensor.rows] = own[start : start + tensor.rows]
            start += tensor.rows
    streams = [_whole_numbers(folder, rank, "samples") for rank in range(len(every))]
    by_rank = np.stack([each[: min(map(len, streams))] for each in streams])
    distinct = np.unique(by_rank, axis=0) if (by_rank != UNSEEN_SAMPLE).any() else by_rank
    return Trail(
        names=np.array(list(keys)),
        shapes=np.array(["x".join(map(str, each.shape)) for each in first.tensors]),
        keys=np.concatenate(list(keys.values())),
        schedule=np.array(first.schedule),
        skipped=np.array(first.skipped, int),
        copies=np.array(dataclasses.astuple(first.copies), float),
        steps_seen=np.array(first.steps_seen),
        samples=(by_rank if len(distinct) == len(by_rank) else distinct).T.flatten(),
        ranks_share_samples=np.array(len(distinct) < len(by_rank)),
        sample_shape=np.array(str(first.sample_shapes[0]) if len(first.sample_shapes) == 1 else ""),
        first_indexes=np.array(first.first_indexes, int),
        evaluation=np.array(msgspec.json.encode(first.evaluation)),
    )


def save(path: Path, record: Probe | Trail) -> None:
    np.savez(archive := io.BytesIO(), **record._asdict())
    write_whole(path, archive.getvalue())


def remove_raw_files(folder: Path) -> None:
    for suffix in _RAW_FILES:
        for path in folder.glob(f"rank-*.{suffix}"):
            path.unlink()


def _sketches(reports: list[WorkerReport]) -> list[Sketches]:
    return [each.sketches for each in reports if each.sketches]


def _of_all_shards(
    every: list[Sketches], rank: int, folder: Path, suffix: str, leading: tuple[int, ...]
) -> NDArray[Any]:
    """Gives a rank's sketches. Those of a sharded tensor add up over the ranks, as a sketch is linear."""
    found = every[rank]
    peers = [place for place, each in enumerate(every) if each.names == found.names]
    # A rank may hold no row of a tensor, and then knows nothing of its sketch.
    shards = np.max([every[place].shards for place in peers], axis=0)[:, None]
    own = _floats(folder, rank, suffix, shape := (*leading, len(found.names), BUCKETS))
    if shards.max() == 1:
        return own
    total = sum(_floats(folder, place, suffix, shape).astype(float) for place in peers)
    return np.where(shards > 1, total * shards / len(peers), own).astype(np.float32)


def _floats(folder: Path, rank: int, suffix: str, shape: tuple[int, ...]) -> NDArray[Any]:
    return np.fromfile(rank_file(folder, rank, suffix), np.float32, math.prod(shape)).reshape(shape)


def _whole_numbers(folder: Path, rank: int, suffix: str) -> NDArray[np.int64]:
    path = Path(rank_file(folder, rank, suffix))
    return np.fromfile(path, np.int64) if path.exists() else np.zeros(0, np.int64)
