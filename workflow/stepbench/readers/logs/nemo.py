"""NeMo: its DLLogger entries, or the lines of NeMo 2. Its progress bar is Lightning's."""

import re
from collections.abc import Iterable

from stepbench.readers.logs import dllogger_entries
from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.pace import ANY_PAUSE
from stepbench.readers.logs.step_log import FROM_COUNTERS, StepLog
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(r"""Training epoch \d+, iteration \d+/|consumed_samples(?: : |": )""")
_HEAD = re.compile(r"Training epoch (\d+), iteration (\d+)/\d+ ")
_FIELD = re.compile(rf"\| ([\w ]+): ({NUMBER})(?= \||\s*$)")
_TIMING = "train_step_timing in s"
_WINDOW = 5
"""NeMo's timing may be a mean over this many steps, and then includes the slow first step for as long."""


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("nemo", "global", basis=FROM_COUNTERS)
    stamped = StepLog(pause=ANY_PAUSE)
    timed = _Timed()
    before: tuple[float, float] | None = None
    for line in lines:
        if entry := "DLL" in line and dllogger_entries.parse(line):
            step, samples = entry.number("global_step"), entry.number("consumed_samples")
            if step is None or not samples:
                if any(name.startswith("val") for name in entry.values):
                    stamped.pause(entry.time, entry.time)
                continue
            batch = (samples - before[1]) / (step - before[0]) if before and step != before[0] else 0
            before = step, samples
            loss, lr = entry.number("reduced_train_loss"), entry.number("lr")
            stamped.add(LogStep(int(step), entry.time, loss, lr), max(0, batch))
        elif "Training epoch" in line and (heads := list(_HEAD.finditer(line))):
            timed.take(
                heads[-1], {name: finite(text) for name, text in _FIELD.findall(line, heads[-1].end())}
            )
    if before:
        stamped.close(log)
    else:
        timed.close(log)
    return log


class _Timed:
    """Collects NeMo 2's step lines, which give a step time and no timestamp."""

    def __init__(self) -> None:
        self._steps = StepLog()
        self._first: tuple[int, int, float] | None = None
        self._last: tuple[int, int, float] | None = None
        """`_first` and `_last` each hold the epoch, the iteration and the update."""

    def take(self, head: re.Match[str], fields: dict[str, float | None]) -> None:
        if (update := fields.get("global_step")) is None:
            return
        epoch, iteration, timing = int(head[1]), int(head[2]), fields.get(_TIMING)
        self._first = self._first or (epoch, iteration, update)
        if epoch == self._first[0]:
            self._last = max(self._last or self._first, (epoch, iteration, update))
        step_ms = 1000 * timing if timing and update >= _WINDOW else None
        step = LogStep(int(update), None, fields.get("reduced_train_loss"), fields.get("lr"), step_ms)
        self._steps.add(step, fields.get("global_batch_size") or 0)

    def close(self, log: TrainingLog) -> None:
        self._steps.close(log)
        log.basis = f"its {_TIMING}, after the first {_WINDOW} steps"
        if self._first and self._last and log.steps_per_s and self._last[2] > self._first[2]:
            lines = round((self._last[1] - self._first[1]) / (self._last[2] - self._first[2]))
            if lines > 1:
                log.steps_per_s, log.samples_per_s = log.steps_per_s / lines, None
                log.notes.append(f"an update takes {lines} of its iterations, so its batch is not clear")
