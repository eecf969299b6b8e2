"""Finds training's progress bar among all that a log draws: tqdm's, and ultralytics' own."""

import re
from dataclasses import dataclass, field

from stepbench.readers.logs.bars import ANY_BAR, Bar, Draw
from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.records import TrainingLog

_OTHER_WORK = re.compile(
    r"(?i)val|test|predict|infer|sanity|load|fetch|\bmap|scan|token|sampl|generat|cach|sav|writ|process|extract"
    r"|filter|captur|prompt|pack"
)
_OF_TRAINING = re.compile(r"(?i)train|epoch|step|iter|loss|\d/\d")
_OF_EPOCHS = re.compile(r"(?i)\W*(training |train )?epochs?\W*")
_EPOCH = re.compile(r"(?i)epoch\W{0,4}(\d{1,9})|(?<![\w.:/])(\d{1,9})/\d+ ")
_LOSS = re.compile(rf"(?i)(?<![\w/])(?:train[_/]|total_|step_)?loss['\"]? ?[=:] ?({NUMBER})")
_PREFIX = re.compile(r"^.*(?:pid=\d+[^)]*\)|\[rank\d+\]:|\d\d:\d\d:\d\d\S*)")
_MOST_BARS, _LONGEST_TITLE = 64, 120
_LEAST_SHARE = 0.5
"""A bar that ran for less than this share of the longest one's time is not training's."""


@dataclass
class _TrackedBar:
    bar: Bar = field(default_factory=lambda: Bar(has_epochs=True))
    is_of_training: bool = False
    counts_epochs: bool = False
    epoch: int = 0
    earlier_s: float = 0
    """Is the time of its earlier epochs."""

    @property
    def seconds(self) -> float:
        return self.earlier_s + self.bar.last.elapsed_s


class Bars:
    """Follows each bar by its total. Bars whose titles speak of other work are pauses of the rest."""

    def __init__(self) -> None:
        self._bars: dict[int, _TrackedBar] = {}
        self._has_seen_a_loss = False

    def take(self, line: str) -> None:
        self._has_seen_a_loss = self._has_seen_a_loss or "loss" in line.lower()
        start = 0
        for found in ANY_BAR.finditer(line) if "%" in line else ():
            title, start = _PREFIX.sub("", line[start : found.start()][-_LONGEST_TITLE:]), found.end()
            if _OTHER_WORK.search(re.sub(r"[\w/]+ ?[=:] ?\d\S*", "", title)):
                self.pause((title, found["elapsed"], found["done"]))
            else:
                self._draw(Draw.of(found), title, found["rest"])

    def pause(self, sign: object) -> None:
        for each in self._bars.values():
            each.bar.step_log.pause(sign)

    def logs(self, format: str) -> dict[str, TrainingLog]:
        """Gives what each bar says, by the name under which a user can choose it."""
        found = {}
        for total, each in self._bars.items():
            log = TrainingLog(format, "global", step_is_an_epoch=each.counts_epochs)
            each.bar.close(log, None)
            log.fields = {"step": f"bar/{total}"}
            found[f"bar/{total}"] = log
        return found

    def of_training(self) -> list[str]:
        """Names the bars that may be training's."""
        # Where no bar says that it is training's, any may be, if the log speaks of a loss at all.
        titled = [total for total, each in self._bars.items() if each.is_of_training]
        likely = titled or (list(self._bars) if self._has_seen_a_loss else [])
        of_steps = [total for total in likely if not self._bars[total].counts_epochs]
        # A bar of epochs may have an untitled one inside it, which then runs for most of its time.
        candidates = of_steps or (list(self._bars) if likely else [])
        longest_s = max((self._bars[total].seconds for total in of_steps or likely), default=0)
        return [
            f"bar/{total}" for total in candidates if self._bars[total].seconds >= _LEAST_SHARE * longest_s
        ]

    def _draw(self, draw: Draw, title: str, rest: str) -> None:
        if draw.total not in self._bars and len(self._bars) >= _MOST_BARS:
            del self._bars[min(self._bars, key=lambda total: self._bars[total].seconds)]
        tracked = self._bars[draw.total] = self._bars.get(draw.total) or _TrackedBar()
        last, epoch = tracked.bar.last, tracked.epoch
        if named := _EPOCH.search(title):
            epoch = int(named[1] or named[2])
        elif draw.done < last.done >= 0.9 * last.total and draw.elapsed_s < last.elapsed_s and draw.done:
            epoch += 1
        if epoch > tracked.epoch:
            tracked.earlier_s += last.elapsed_s
        tracked.epoch = epoch
        tracked.is_of_training |= bool(_OF_TRAINING.search(title) or "loss" in rest)
        tracked.counts_epochs |= bool(_OF_EPOCHS.fullmatch(title) or "epoch/s" in rest or "s/epoch" in rest)
        tracked.bar.draw(draw, epoch)
        if loss := _LOSS.search(rest) or _LOSS.search(title):
            tracked.bar.note(finite(loss[1]))
