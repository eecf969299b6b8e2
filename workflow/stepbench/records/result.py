"""How a run or a pass ended."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stepbench.records.files import Stored, Values
from stepbench.records.log import TrainingLog
from stepbench.records.machine import Machine
from stepbench.records.plan import Readout
from stepbench.records.profile import Profile
from stepbench.records.race import Curve
from stepbench.records.rank import Evidence, Failure, Parity, RankReport, Status
from stepbench.records.survey import ChoreKind, Survey

Stage = Literal["explore", "weigh", "confirm"]
"""Says what a search ran a round for."""


class Figures(Struct):
    """Holds the figures of a run, over all ranks. Its rates count the plain step and every chore."""

    samples_per_s: float
    step_ms: float | None = None
    """Is the time of the plain step."""
    rates: dict[str, float] = {}
    metrics: dict[str, float] = {}
    first_loss: float | None = None
    final_loss: float | None = None
    flops_per_sample: float | None = None
    params: int | None = None
    peak_memory_mb: float | None = None
    data_wait_share: float | None = None
    first_step_s: float | None = None
    compile_s: float | None = None
    skipped_share: float = 0
    skipped_updates: int | None = None
    """Includes those of the warm-up."""
    checkpoint_s: float | None = None
    """Is the mean time of one save."""
    power_w: float | None = None
    """Adds up the GPUs of all ranks."""
    evaluation_s: float | None = None
    chores_ms: dict[ChoreKind, float] = {}
    doubt_ms: float = 0
    tensor_memory_mb: float | None = None

    @property
    def whole_step_ms(self) -> float | None:
        return self.step_ms and self.step_ms + sum(self.chores_ms.values())

    def rate(self, unit: str) -> float | None:
        """Gives `samples`, `steps` or one of its other units in a second."""
        if unit == "steps":
            return self.whole_step_ms and 1000 / self.whole_step_ms
        return self.samples_per_s if unit == "samples" else self.rates.get(unit)

    def without(self, kinds: Collection[str]) -> "Figures":
        """Gives the figures that the run would have without these kinds of chore."""
        kept = {kind: ms for kind, ms in self.chores_ms.items() if kind not in kinds}
        if not (self.step_ms and self.whole_step_ms) or kept == self.chores_ms:
            return self
        gain = self.whole_step_ms / (self.step_ms + sum(kept.values()))
        return replace(
            self,
            samples_per_s=gain * self.samples_per_s,
            rates={unit: gain * rate for unit, rate in self.rates.items()},
            chores_ms=kept,
            doubt_ms=min(self.doubt_ms, sum(map(abs, kept.values()))),
        )


class Printed(Struct):
    """Holds what a script's output shows beside its readings."""

    last: float | None = None
    """Is the last reading, in the unit in which it was printed."""
    looks_like_time: bool = False
    bar_units: list[str] = []
    """Lists the units of a progress bar: `steps/s`, `s` or both."""
    bar_share: float | None = None
    """Says how far the bar had come at the last reading."""
    ranks: list[int] = []
    """Lists the ranks that the readings' lines name."""
    loss_is_nan: bool = False
    resumed: str | None = None
    """Is set if the script says that it resumed, to the step or epoch that it names, if any."""

    def printing_ranks(self, readout: Readout) -> int:
        return (len(self.ranks) or readout.ranks) if readout.scope else 1


class BatchSearch(Struct):
    batch: int | None = None
    trials: dict[int, Status] = {}
    """Gives each trial's status by its batch, in the order in which they ran."""


class Round(Struct, frozen=True):
    """Describes a round. Runs that share one were measured side by side, and are paired."""

    id: str
    in_turns: bool = False
    why_not: str = ""
    """Says why its runs went one after the other."""
    was_crowded: bool = False
    """Says whether its runs were loaded together, and did not fit."""
    confirms: str | None = None
    """Names the point that earlier rounds picked as the best."""
    stage: Stage | None = None
    search_id: str = ""
    size: int = 0
    """Gives the number of its runs, once it is whole."""
    is_split: bool = False
    """This run was made after an interrupt, apart from others of the round."""
    seed: int = 0
    """Numbers the seed that its runs have, if they are those of a race."""
    repeats: int | None = None
    """Is the number of rounds that its sweep was to run, or 0 under `repeats: auto`."""


class Reading(Stored):
    """Holds what the readers made of a pass's raw files. A later reader replaces it."""

    reader: str
    profiles: list[Profile] = []
    failure: Failure | None = None


class Result(Stored):
    run_id: str
    kind: str
    workload: str
    status: Status
    reason: str
    started: str
    finished: str
    asked: Values
    settings: Values
    in_effect: dict[str, Evidence]
    hardware: Machine
    host: str
    software: dict[str, str]
    inherited_env: dict[str, str]
    command: list[str]
    figures: Figures | None = None
    parity: Parity | None = None
    ranks: list[RankReport] = []
    profiles: list[Profile] = []
    """Holds one profile for each rank."""
    profiler: str | None = None
    log: TrainingLog | None = None
    log_lines: list[str] = []
    warnings: list[str] = []
    blocked_by: str = ""
    """Names the job, or EXTRACTION, that failed to make its input, so that it never started."""
    search: BatchSearch | None = None
    round: Round | None = None
    spent_s: float | None = None
    """Is its share of the round's time, start-up included."""
    others_share: float | None = None
    """Is the share of the cores' time that went to other processes or was stolen from the machine."""
    shared_cache: bool = False
    """Says whether it found what an earlier launch of its point had compiled."""
    printed: Printed | None = None
    carried: list[str] = []
    """Lists the files that it read, and that an earlier run had really written, as `writes` allows."""
    curve: Curve | None = None
    """Is set for a run of a race."""

    @property
    def survey(self) -> Survey | None:
        return self.ranks[0].survey if self.figures and self.ranks else None
