"""Tells a user's command on which of a run's nodes it is. This module loads without torch."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import dataclass
from typing import NoReturn

PLACEMENT = "STEPBENCH_PLACEMENT"
"""This variable holds the `Placement`, as JSON."""
REFUSALS, NOTES = "refusals", "notes"
"""These files in a placement's folder take one sentence in each line."""


@dataclass(frozen=True)
class Placement:
    folder: str = ""
    """Is the run's own folder on this node."""
    node: int = 0
    nodes: int = 1
    host: str = ""
    port: int = 0
    """These two say where the ranks meet."""
    tasks_per_node: int = 1
    """Says how many tasks `srun` starts here, unless its own options say otherwise."""
    is_compute_node: bool = True
    """It is false where the run is simply on the machine of the sweep, which may be a login node."""
    step_nodes: int | None = None
    """Gives the number of nodes that the `srun` above this process asked for, if that is not all."""

    @classmethod
    def from_environment(cls) -> Placement:
        return cls(**json.loads(os.environ.get(PLACEMENT, "{}")))

    def variables(self) -> dict[str, str]:
        """Gives the variables from which launchers take their place among the nodes."""
        found = {PLACEMENT: json.dumps(vars(self))}
        if self.nodes > 1:
            usual = dict(NNODES=self.nodes, NODE_RANK=self.node, MASTER_ADDR=self.host, MASTER_PORT=self.port)
            # torchrun reads the default of each option from its name with PET_ in front.
            found |= {prefix + name: str(value) for name, value in usual.items() for prefix in ("", "PET_")}
        return found

    def check(self, who: str, least: int, most: int | None = None) -> None:
        """Refuses a launcher that has been told another number of nodes than the run has."""
        if not least <= self.nodes <= (most or least):
            self.refuse(contradiction(who, least, self.nodes))
        self.check_its_step()

    def check_its_step(self) -> None:
        """Refuses to train below an `srun` that asked for fewer nodes than the run has."""
        if self.step_nodes:
            self.refuse(contradiction("the `srun` that starts its training", self.step_nodes, self.nodes))

    def refuse(self, why: str) -> NoReturn:
        """Ends this process, and makes the run fail with that reason whatever its command does next."""
        print(f"stepbench: {why}", file=sys.stderr, flush=True)
        self._write(REFUSALS, why)
        os._exit(1)

    def note(self, text: str) -> None:
        self._write(NOTES, text)

    def _write(self, name: str, sentence: str) -> None:
        if self.folder:
            with open(f"{self.folder}/{name}", "a", errors="replace") as file:
                print(sentence, file=file)


def contradiction(who: str, asked: int, nodes: int) -> str:
    return (
        f"{who} is for {asked} {'node' if asked == 1 else 'nodes'}, and `nodes` is {nodes}; "
        "make them agree, or leave the number out of the command"
    )
