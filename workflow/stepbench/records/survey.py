"""What a script's first run found out about its whole training."""

from typing import Literal

from msgspec import Struct

ChoreKind = Literal["evaluation", "saving", "compiling", "inference", "epochs", "garbage", "pauses", "growth"]
"""`inference` is any other burst of calls without gradients, `pauses` have no known cause, and `growth` is
what the plain step gains as the run goes on."""


class Chore(Struct):
    """Describes work that recurs between a script's plain steps."""

    kind: ChoreKind
    each_ms: float
    every: float
    """Gives the mean number of steps from one to the next."""
    first_step: int
    is_steady: bool = False
    """It costs about the same each time, so a later run that meets it can measure it anew."""
    usual_gap: float | None = None
    """Is the median number of steps between two. Unlike `every`, it ignores where the run begins and ends."""

    @property
    def ms_per_step(self) -> float:
        return self.each_ms / self.every


class Survey(Struct):
    warmup: int
    """Counts the steps after which the step time had settled."""
    most_steps: int
    """Gives the longest timed window that a later run can have."""
    real_steps: int
    steps_seen: int
    """This includes the steps that were fast-forwarded."""
    total_steps: int | None
    startup_s: float
    """Is the time of all that happens once: the launch, the warm-up, and what follows the last step."""
    chores: list[Chore] = []
    pauses: list[int] = []
    """Lists the indexes of the real steps with a chore of that kind, which one window could not recognise."""
    grown_step_ms: float | None = None
    """Where the plain step keeps growing or shrinking, gives its mean over the steps seen."""
    tokens_per_step: float = 0
    """Is the first rank's mean over the steps seen."""
    grew_by: float = 1
    stopped_by: str = ""
    was_kept_inside: bool = False
    """It was stopped before it used the network or started a program."""
    is_real: bool = False
    """No step was fast-forwarded, since the script's files are really written."""
    elapsed_s: float = 0
    """If it reached the script's end, gives the time from the warm-up to there, with fast-forward."""
    left_over_s: float = 0
    """Is the part of that which followed the last step, and was neither evaluation nor saving."""

    @property
    def broke_off(self) -> bool:
        """Says whether the script itself ended the survey before its end, as with an error."""
        return bool(self.stopped_by) and not self.was_kept_inside

    def periods(self) -> dict[str, float]:
        """Gives for each kind of chore the number of steps that the script itself would name."""
        return {chore.kind: chore.usual_gap or chore.every for chore in self.chores}
