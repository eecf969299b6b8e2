"""A rank's side of taking turns."""

import os
from pathlib import Path

from stepbench.training.context import SCRATCH
from stepbench.worker.protocol import COLD_TRIALS, GO, GO_AFTER_DISTURBANCE

PILOT_TRIES = 2
PILOT_TURNS = PILOT_TRIES + 1 + COLD_TRIALS
"""At most: its window, the turn in which it sums that up, and its trials of a cold start."""


def pipes(scratch: Path, rank: int) -> tuple[Path, Path]:
    """A rank says on the first that its turn is over, and hears on the second that the next begins."""
    return scratch / f"rank-{rank}.over", scratch / f"rank-{rank}.go"


def wait_for_turn() -> bool:
    """This process and its workers are stopped meanwhile. Gives whether the last turn was disturbed."""
    over, go = pipes(Path(os.environ[SCRATCH]), int(os.environ.get("RANK", 0)))
    over.write_bytes(GO)
    with go.open("rb", buffering=0) as pipe:
        return pipe.read(1) == GO_AFTER_DISTURBANCE
