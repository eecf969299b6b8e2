"""What a race is asked, and the curve that each of its runs leaves."""

from typing import Literal

from msgspec import Struct

from stepbench.worker.race.protocol import LossForm

CurveEnding = Literal["finished", "cut", "diverged"]


class RaceSetup(Struct, frozen=True):
    """Says how a point is run in a race. Each of its runs has another seed."""

    length_s: float
    """A run is ended after training for so long."""
    metric: str = ""
    """Is a regular expression with one group. Without it, the training loss is followed."""


class Target(Struct, frozen=True):
    value: float | None
    """Is None for the level that the baseline reaches."""
    name: str = "loss"
    higher_is_better: bool = False


class Curve(Struct):
    """Holds a run's loss or metric. Its lists have one entry for each reading, and count from the start."""

    values: list[float]
    seconds: list[float]
    steps: list[int]
    samples: list[float]
    """These two are empty for a command, whose steps are not seen."""
    end_s: float
    end_steps: int = 0
    ending: CurveEnding = "finished"
    stopped_by: str = ""
    """Says why it was cut, if not for its length."""
    total_steps: int | None = None
    """Gives the length of the whole run, where that is known."""
    startup_s: float | None = None
    """Is the time to the end of the first step, which `seconds` leave out. A command's count from launch."""
    length_s: float = 0
    """Is the time that it was allowed."""
    first_loss: float | None = None
    loss_form: LossForm | None = None
