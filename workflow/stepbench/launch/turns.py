"""Gives the runs of a launch group their turns. Only one run is ever awake."""

import random
import time

from stepbench.launch.load import Neighbours
from stepbench.processes.ranks import Ranks


def take_turns(runs: list[Ranks], turns: int, seed: str, neighbours: Neighbours | None) -> None:
    """Interleaves runs that wait for their first turn. After the last, each gathers its evidence and ends.

    With `neighbours`, a burst of another process is waited out, and the cycle that met one is marked for all.
    """
    chance, order, was_disturbed, quiet_s = random.Random(seed), runs, False, 0.0
    for turn in range(turns):
        if all(run.ending for run in runs):
            return
        is_disturbed = bool(neighbours and neighbours.wait(quiet_s))
        started, order = time.monotonic(), order[::-1] if turn % 2 else chance.sample(runs, len(runs))
        for run in order:
            run.take_turn(was_disturbed)
            is_disturbed = is_disturbed or bool(neighbours and neighbours.are_busy())
        was_disturbed, quiet_s = is_disturbed, 0 if is_disturbed else time.monotonic() - started
    for run in runs:
        while not run.ending:
            run.take_turn(was_disturbed)
