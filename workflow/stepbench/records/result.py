"""How a run or a pass ended."""

from typing import Literal

from msgspec import Struct

from stepbench.records.files import Stored, Values
from stepbench.records.log import TrainingLog
from stepbench.records.machine import Machine
from stepbench.records.plan import Readout
from stepbench.records.profile import Profile
from stepbench.records.rank import Evidence, Failure, Parity, RankReport, Status

Stage = Literal["explore", "weigh", "confirm"]
"""What a search ran a round for."""


class Figures(Struct):
    """A run's timed window, over all ranks."""

    samples_per_s: float
    step_ms: float | None = None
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
    """Warm-up included."""
    checkpoint_s: float | None = None
    """The mean of one save."""
    power_w: float | None = None
    """Of all ranks' GPUs."""
    evaluation_s: float | None = None


class Printed(Struct):
    """What a script's output shows beside its readings."""

    last: float | None = None
    """The last reading, in the unit in which it was printed."""
    looks_like_time: bool = False
    bar_units: list[str] = []
    """Those of a progress bar: `steps/s`, `s` or both."""
    bar_share: float | None = None
    """How far the bar had come at the last reading."""
    ranks: list[int] = []
    """Those that the readings' lines name."""
    loss_is_nan: bool = False
    resumed: str | None = None
    """If it says that it resumed: the step or epoch that it names, if any."""

    def printing_ranks(self, readout: Readout) -> int:
        return (len(self.ranks) or readout.ranks) if readout.scope else 1


class BatchSearch(Struct):
    batch: int | None = None
    trials: dict[int, Status] = {}
    """By batch, in the order in which they ran."""


class Round(Struct, frozen=True):
    """Runs that share one were measured side by side, and are paired."""

    id: str
    in_turns: bool = False
    why_not: str = ""
    """Why its runs went one after the other."""
    was_crowded: bool = False
    """They were loaded together, and did not fit."""
    confirms: str | None = None
    """The point that earlier rounds picked as the best."""
    stage: Stage | None = None
    search_id: str = ""
    size: int = 0
    """The number of its runs, once it is whole."""
    is_split: bool = False
    """This run was made after an interrupt, apart from others of the round."""


class Reading(Stored):
    """What the readers made of a pass's raw files. A later reader replaces it."""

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
    """By rank."""
    profiler: str | None = None
    log: TrainingLog | None = None
    log_lines: list[str] = []
    warnings: list[str] = []
    blocked_by: str = ""
    """It never started, because this job, or EXTRACTION, failed to make its input."""
    search: BatchSearch | None = None
    round: Round | None = None
    spent_s: float | None = None
    """Its share of the round's time, start-up included."""
    others_share: float | None = None
    """Of the cores' time, what went to other processes or was stolen from the machine."""
    shared_cache: bool = False
    """It found what an earlier launch of its point had compiled."""
    printed: Printed | None = None
    carried: list[str] = []
    """The files that it read, and that an earlier run had really written, as `writes` allows."""
