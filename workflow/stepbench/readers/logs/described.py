"""Lists the formats that the general reader covers, once it is told what their fields mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from stepbench.readers.logs.fields import COUNT, NUMBER
from stepbench.readers.logs.general import console, names
from stepbench.readers.logs.general.entries import Entry
from stepbench.readers.logs.general.follower import Follower
from stepbench.readers.logs.general.series import Series, Time
from stepbench.records import TrainingLog


@dataclass(frozen=True)
class Described:
    """Has the members that a format's module has."""

    NAME: str
    TELLING: re.Pattern[str]
    """Matches a whole line of a step."""
    step: str
    time: Time
    loss: str

    def read(self, lines: Iterable[str]) -> TrainingLog:
        series = Series(self.step, self.time, self.loss)
        has_plain_steps = False

        def is_a_step(entry: Entry) -> bool:
            """An evaluation's line repeats a step, and counts only in a log that has no others."""
            nonlocal has_plain_steps
            if not self.TELLING.search(entry.text):
                return False
            is_plain = not any(map(names.is_of_evaluation, entry.fields))
            has_plain_steps |= is_plain
            return is_plain or not has_plain_steps

        follower = Follower([series], is_a_step)
        follower.follow(console.entries(lines))
        follower.complete(log := series.close(self.NAME))
        return log


DESCRIBED = (
    Described(
        "nanogpt",
        re.compile(rf"iter \d+: loss {NUMBER}, time \d+\.?\d*ms"),
        "iter",
        Time("time", "step"),
        "loss",
    ),
    Described(
        "modded_nanogpt",
        re.compile(rf"step:[1-9]\d*/\d+ (?:(?:train|val)_loss:{NUMBER} (?:val_bpb:\S+ )?)?train_time:\d+ms"),
        "step",
        Time("train_time", "stopwatch"),
        "train_loss",
    ),
    Described(
        "torchtitan",
        re.compile(
            rf"step: +\d+ +loss: +{NUMBER} +(?:grad_norm: +\S+ +)?memory: +[\d.]+GiB\S* +[tw]ps: {COUNT} "
        ),
        "step",
        Time("timestamp", "timestamp"),
        "loss",
    ),
)
