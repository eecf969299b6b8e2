"""NVIDIA's Deep Learning Examples. BERT's steps have a loss, and those of the others have a rate."""

import re
from collections import deque
from collections.abc import Iterable

from stepbench.readers.logs.dllogger_entries import NO_EPOCH, START, Entry, parse
from stepbench.readers.logs.pace import ANY_PAUSE, Pace
from stepbench.readers.logs.step_log import FROM_COUNTERS, Recent, StepLog, set_beside
from stepbench.records import LogStep, TrainingLog

SIGNATURE = START
INSIDE_OTHERS = "that is its summary"
_BERTS_RATE = "training_sequences_per_second"
_RATES = ("train.total_ips", "train.ips", "throughput_train", "train_items_per_sec", "train_throughput")
_LOSSES = ("train.loss", "train_loss", "total_loss", "loss")
_START_UP_S = 600
_OVERFLOW_S = 0.25
"""BERT's counter stands still when an update overflows. Ranks print one step closer together than this."""


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("dllogger", "global")
    run = _Run()
    earlier = deque[str](maxlen=8)
    broken = 0
    seen = Recent()
    for line in lines:
        if "DLL" not in line or not START.search(line):
            continue
        if not (entry := parse(line)):
            broken += 1
            continue
        if "Config" in entry.values and seen.is_new(entry.time) and run.lies_before(entry.time):
            rate = run.known.number(_BERTS_RATE)
            earlier.append(f"{rate:.6g} sequences/s" if rate else "no summary")
            run = _Run()
        run.take(entry)
    run.close(log)
    if earlier:
        log.notes.insert(0, f"the last of its runs or phases counts; before it: {', '.join(earlier)}")
    if broken:
        log.notes.insert(0, f"{broken} lines are cut short, and are left out")
    return log


class _Run:
    def __init__(self) -> None:
        self.known = Entry(0, None, {})
        self._berts, self._others = StepLog(stands_still_s=_OVERFLOW_S), StepLog(pause=ANY_PAUSE)
        self._samples, self._rated = Pace(), self._others.steps
        self._began: float | None = None
        self._has_epochs = False

    def lies_before(self, time: float) -> bool:
        """Says whether parameters of `time` start a new run. A late rank's predate the first step."""
        return self._began is not None and not self._began - _START_UP_S < time < self._began

    def take(self, entry: Entry) -> None:
        if self._began is None and (entry.place or _BERTS_RATE in entry.values):
            self._began = entry.time
        # Beside steps that have an epoch, a single number is that of an epoch's summary.
        self._has_epochs |= bool(entry.place and entry.place[0] != NO_EPOCH)
        if not entry.place or (self._has_epochs and entry.place[0] == NO_EPOCH):
            self.known.values.update(entry.values)
        elif "average_loss" in entry.values:
            # The newest version reports each loss a step late, and starts with zeros.
            loss, lr = entry.number("average_loss"), entry.number("learning_rate")
            self._berts.add(LogStep(entry.place[1], entry.time, loss or None, lr if loss != 0 else None))
        elif rate := _first(entry, _RATES):
            before = self._others.steps.last
            step = LogStep(entry.place[1], entry.time, _first(entry, _LOSSES), logged_rate=rate)
            self._others.add(step, epoch=entry.place[0])
            if self._others.steps is not self._rated:
                self._samples, self._rated = Pace(), self._others.steps
            elif before and self._others.steps.last is step and step.step > before.step:
                self._samples.add(1, 1 / rate)

    def close(self, log: TrainingLog) -> None:
        known, log.basis = self.known, FROM_COUNTERS
        for key in ("final_loss", "e2e_train_time", "raw_train_time"):
            log.facts |= {key: value} if (value := known.number(key)) is not None else {}
        if self._others.steps.last or (_first(known, _RATES) and not self._berts.steps.last):
            self._close_with_rates(log)
            return
        self._berts.close(log)
        if rate := known.number(_BERTS_RATE):
            log.samples_per_s, log.basis = rate, f"the log's own {_BERTS_RATE}"
            return
        log.notes.append("it has no summary, so the run or the file ends early")
        accumulation = re.search(r"gradient_accumulation_steps=(\d+)", str(known.values.get("Config")))
        if log.steps_per_s and accumulation and (batch := known.number("batch_size_per_gpu")):
            # Only the summary knows the number of ranks.
            log.scope, log.samples_per_s = "per_rank", log.steps_per_s * int(accumulation[1]) * batch

    def _close_with_rates(self, log: TrainingLog) -> None:
        self._others.close(log)
        summary, steady = _first(self.known, _RATES), self._samples.parts().steady([])
        if steady:
            log.samples_per_s = steady.steps / steady.seconds
            log.basis = "its steps' own rates and timestamps, after the first of each epoch"
        elif summary:
            log.samples_per_s, log.basis = summary, "its own summary"
        why = "that is a mean of rates, in which a slow step counts too little and the first ones count too"
        set_beside(log, "summary_samples_per_s", summary, "samples_per_s", why)


def _first(entry: Entry, names: tuple[str, ...]) -> float | None:
    return next(filter(None, map(entry.number, names)), None)
