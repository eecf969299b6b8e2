"""What a worker adds to its report in a race. This module loads without torch."""

from __future__ import annotations

from dataclasses import dataclass, field

SEED_SHIFT = "STEPBENCH_SEED_SHIFT"
"""This variable holds the number that is added to every seed of a script or a command."""
MOST_STEPS = 200_000


@dataclass
class LossForm:
    """Describes how the first loss was computed, as far as the graph of its gradient shows."""

    kinds: list[str] = field(default_factory=list)
    classes: int = 0


@dataclass
class RaceReport:
    log_sizes: list[int] = field(default_factory=list)
    """Gives the bytes that the run had printed at the end of each step."""
    loss_form: LossForm | None = None
    has_finished: bool = False
    has_given_up: bool = False
    """The script has ended with an error, since its loss is not finite."""
    tail_s: float = 0
    """Is the time for which a script went on after its last step."""
    stopped_by: str = ""
    declared_steps: int | None = None
