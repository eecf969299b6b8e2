"""What another program's log says."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from stepbench.records.rank import Parity

TimeFormat = Literal["m:ss", "h:mm"]
WorkUnit = Literal["steps", "samples", "tokens"]


class LogStep(Struct):
    step: int
    seconds: float | None = None
    """Counts from the first logged step."""
    loss: float | None = None
    lr: float | None = None
    step_ms: float | None = None
    logged_rate: float | None = None
    """Is the rate as the program printed it, in its own unit."""


class LogFields(Struct, frozen=True):
    """Holds the fields of a log that the user has named, and what the user has said of their units."""

    step: str | None = None
    time: str | None = None
    """Is a timestamp, or the time so far."""
    step_time: str | None = None
    interval_time: str | None = None
    """Is the time since the line before."""
    loss: str | None = None
    count_per_step: Annotated[float, Meta(ge=1e-9, le=1e15)] | None = None
    """Says how far the counter rises in one step. For one that counts samples, it is the batch."""
    time_format: TimeFormat | None = None
    """Says what a time such as 1:20 means."""


class TrainingLog(Struct):
    """Holds what was read from another program's training log."""

    format: str
    scope: Literal["global", "per_rank"]
    samples_per_s: float | None = None
    steps_per_s: float | None = None
    steps: list[LogStep] = []
    basis: str = ""
    """Says where the rates come from."""
    ranks: int | None = None
    facts: dict[str, float | str] = {}
    parity: Parity | None = None
    notes: list[str] = []
    tokens_per_s: float | None = None
    thinned_steps: int = 0
    """Counts the steps that `steps` lacks, since it holds only an even selection of a long log."""
    whole_steps_per_s: float | None = None
    """Counts evaluation, saving and all else that recurs. It needs a clock that runs on through them."""
    pauses: int = 0
    paused_s: float | None = None
    fields: dict[str, str] = {}
    """Names the fields that the general reader took, by what it took them as."""
    step_is_an_epoch: bool = False

    @property
    def training_share(self) -> float | None:
        """Gives the share of its time that is left after all pauses."""
        return (
            self.whole_steps_per_s / self.steps_per_s if self.whole_steps_per_s and self.steps_per_s else None
        )

    def rate(self, unit: WorkUnit) -> float | None:
        """Gives the steady rate, without pauses."""
        return {"steps": self.steps_per_s, "samples": self.samples_per_s, "tokens": self.tokens_per_s}[unit]

    def whole_rate(self, unit: WorkUnit) -> float | None:
        """Gives the rate with all pauses, if the log shows them."""
        rate, share = self.rate(unit), self.training_share
        return rate * share if rate and share else None

    def clear_rates(self) -> None:
        self.steps_per_s = self.whole_steps_per_s = self.samples_per_s = self.tokens_per_s = None
        self.paused_s = None

    @property
    def logged_steps(self) -> int:
        return len(self.steps) + self.thinned_steps

    @property
    def has_rate(self) -> bool:
        return bool(self.samples_per_s or self.steps_per_s)
