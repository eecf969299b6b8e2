"""Lists the formats that the general reader covers, once it is told what their fields mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stepbench.readers.logs.fields import COUNT, NUMBER
from stepbench.records import TrainingLog

if TYPE_CHECKING:
    from stepbench.readers.logs.general.entries import Entry
    from stepbench.readers.logs.general.series import TimeKind


@dataclass(frozen=True)
class FormatSpec:
    """Names the fields of one format. It has the members that a format's module has."""

    NAME: str
    SIGNATURE: re.Pattern[str]
    """Matches a whole line of a step."""
    step: str
    time: tuple[str, "TimeKind"]
    loss: str

    def read(self, lines: Iterable[str]) -> TrainingLog:
        # Planning needs only the formats' names, and does not load the reader.
        from stepbench.readers.logs.general import console, names
        from stepbench.readers.logs.general.scanner import LogScanner
        from stepbench.readers.logs.general.series import Series, Time

        series = Series(self.step, Time(*self.time), self.loss)
        has_plain_steps = False

        def is_a_step(entry: "Entry") -> bool:
            """An evaluation's line repeats a step, and counts only in a log that has no others."""
            nonlocal has_plain_steps
            if not self.SIGNATURE.search(entry.text):
                return False
            is_plain = not any(map(names.is_of_evaluation, entry.fields))
            has_plain_steps |= is_plain
            return is_plain or not has_plain_steps

        scanner = LogScanner([series], is_a_step)
        scanner.scan(console.entries(lines))
        scanner.complete(log := series.close(self.NAME))
        return log


SPECS = (
    FormatSpec(
        "nanogpt",
        re.compile(rf"iter \d+: loss {NUMBER}, time \d+\.?\d*ms"),
        "iter",
        ("time", "step"),
        "loss",
    ),
    FormatSpec(
        "modded_nanogpt",
        re.compile(rf"step:[1-9]\d*/\d+ (?:(?:train|val)_loss:{NUMBER} (?:val_bpb:\S+ )?)?train_time:\d+ms"),
        "step",
        ("train_time", "stopwatch"),
        "train_loss",
    ),
    FormatSpec(
        "torchtitan",
        re.compile(
            rf"step: +\d+ +loss: +{NUMBER} +(?:grad_norm: +\S+ +)?memory: +[\d.]+GiB\S* +[tw]ps: {COUNT} "
        ),
        "step",
        ("timestamp", "timestamp"),
        "loss",
    ),
)
