"""Defines one way to read a log, and finds where the unit of its counter or of its time is in doubt."""

import math
from dataclasses import dataclass, field

from stepbench.readers.logs.general import names
from stepbench.readers.logs.general.field_stats import FieldStats
from stepbench.readers.logs.general.series import Time
from stepbench.readers.logs.general.strides import Strides
from stepbench.records import TrainingLog

_AGREEMENT = 1.25
"""Two candidates agree within this factor. A step's own timer leaves out logging and some waits."""
_OPTIONS = {
    "step": "--step-time",
    "epoch": "--step-time",
    "running mean": "--step-time",
    "interval": "--interval-time",
}
_WRITERS_OF_STEPS = (
    {"train/epoch", "train/learning_rate"},  # Hugging Face's Trainer
    {"epoch", "hp_metric"},  # Lightning
    {"loss_metrics/global_avg_loss"},  # torchtitan
    {"lm loss"},  # Megatron-LM
)
"""These scalars identify the trainers that give a tracker their count of updates."""
_LONGEST_STEP_S = 5
"""A bare counter that rises by 1 in a longer time may count epochs."""


@dataclass(eq=False)
class Candidate:
    """Holds what a log says if one of its fields is the counter, and another the time."""

    log: TrainingLog
    counter_kind: int
    time: Time | None = None
    """Is None for a progress bar, and for a counter alone."""
    strides: Strides = field(default_factory=Strides)

    @property
    def rate(self) -> float:
        return self.log.steps_per_s or 0

    @property
    def has_two_parts(self) -> bool:
        return bool(self.time and self.time.format)

    @property
    def times_single_steps(self) -> bool:
        """Says whether its rate holds whatever the unit of the log's counter is."""
        return not self.time or self.time.kind in ("step", "running mean")

    def agrees_with(self, other: "Candidate") -> bool:
        return abs(math.log(self.rate / other.rate)) <= math.log(_AGREEMENT)

    def __str__(self) -> str:
        options = f"--step '{self.log.fields['step']}'"
        if self.time:
            options += f" {_OPTIONS.get(self.time.kind, '--time')} '{self.time.name}'"
            options += f" --time-format {self.time.format}" if self.time.format else ""
        return f"{self.rate:.4g} steps/s with `{options}`"


def with_a_confirmed_format(timed: list[Candidate]) -> list[Candidate]:
    """Lists the candidates with a time such as 1:20 whose rate a time of another form bears out."""
    plain = [each for each in timed if not each.has_two_parts]
    return [each for each in timed if each.has_two_parts and any(map(each.agrees_with, plain))]


def doubt_of_its_time(best: Candidate, timed: list[Candidate]) -> str | None:
    if not (best.time and best.has_two_parts) or best in with_a_confirmed_format(timed):
        return None
    return (
        f"`{best.time.name}` has times such as 1:20, which may be minutes and seconds or hours and minutes; "
        "give `--time-format m:ss` or `--time-format h:mm`"
    )


def doubt_of_its_counter(best: Candidate, timed: list[Candidate], stats: FieldStats) -> str | None:
    """Says why the counter may not count steps, unless its name, its writer or a step's own time shows it."""
    if best.log.step_is_an_epoch or any(each.times_single_steps and each.agrees_with(best) for each in timed):
        return None
    counter = best.log.fields["step"]
    if best.counter_kind == names.CALLS or (stats.tracker == "W&B" and counter == "Step"):
        why = f"W&B's `{counter}` may count the calls of its `log`"
    elif counter == names.BRACKETS and not _rises_one_by_one(best, may_repeat=True):  # Each rank prints.
        why = f"`{counter}` has no name, and may count samples or epochs"
    elif (
        stats.tracker
        and counter.lower() == "step"
        and not any(scalars <= stats.seen.keys() for scalars in _WRITERS_OF_STEPS)
        and not _rises_one_by_one(best, may_repeat=False)
    ):
        why = f"{stats.tracker}'s step is any number that the script chose, such as samples or epochs x 1000"
    else:
        return None
    return (
        f"{why}. It rises by {best.rate:.4g} a second; say how far it rises in one step of training, as "
        "`--count-per-step 1` does if it counts steps"
    )


def _rises_one_by_one(candidate: Candidate, may_repeat: bool) -> bool:
    return candidate.strides.are_ones(may_repeat) and 1 / candidate.rate < _LONGEST_STEP_S
