"""One step from fixed weights and data, whose sketch is compared with the baseline's."""

import io
import zipfile
from pathlib import Path

from stepbench.passes.base import Pass, Rank, Wish
from stepbench.records import Job, Point, write_whole
from stepbench.store import Attempt
from stepbench.training.settings import TrainingSettings

REVISION = 1
"""Raise it whenever a new probe cannot be compared with a stored one."""
BATCH = 2
"""Under `batch: max` each point finds another batch, and probes need the same data."""


class Probing(Pass):
    kind, rule = "parity", "parity"

    def plan(self, wish: Wish) -> list[Job]:
        if not (wish.has_parity_twin and isinstance(wish.settings, TrainingSettings)):
            return []
        point, batch = wish.point.id, BATCH if "batch" in wish.needs else None
        return [Job(f"{point}-parity{REVISION}", self.kind, point, needs=dict(wish.needs), batch=batch)]

    def is_current(self, attempt: Attempt, point: Point) -> bool:
        paths = (probe_path(attempt.folder, rank) for rank in probed_ranks(point.ranks))
        return attempt.result.status != "ok" or all(map(zipfile.is_zipfile, paths))

    def run(self, rank: Rank) -> None:
        import numpy as np

        from stepbench.training import probe

        taken = probe.take(rank.build())
        if rank.context.rank in probed_ranks(rank.context.world_size):
            np.savez(archive := io.BytesIO(), **taken._asdict())
            write_whole(probe_path(rank.folder, rank.context.rank), archive.getvalue())


def probed_ranks(ranks: int) -> list[int]:
    """The last one shows gradients that were never averaged."""
    return sorted({0, ranks - 1})


def probe_path(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.probe.npz"
