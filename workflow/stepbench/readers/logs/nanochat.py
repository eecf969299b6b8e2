"""nanochat. `dt` is one step, and a speedrun's log holds several stages."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import COUNT, NUMBER, count, finite
from stepbench.readers.logs.step_log import FROM_TIMES, StepLog, set_beside
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(
    rf"step (\d+)(?:/\d+)? \([\d.]+%\) \| loss: ({NUMBER}) \|(?: [\w ]+: {NUMBER} \|)*? "
    rf"dt: (\d+\.?\d*)ms \| tok/sec: ({COUNT}) \|"
)
_BATCH = re.compile(rf"Total batch size ({COUNT}) =>")
_TOO_LOW = "until late October 2025 that left out the gradient accumulation"


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log, tokens = TrainingLog("nanochat", "global", basis=FROM_TIMES), StepLog(), None
    for line in lines:
        if found := SIGNATURE.search(line):
            step_log.add(
                LogStep(int(found[1]), None, finite(found[2]), None, float(found[3]), count(found[4]))
            )
        elif found := _BATCH.search(line):
            tokens = count(found[1])
    step_log.close(log, tokens)
    if log.steps_per_s and (last := log.steps[-1]).step_ms and last.logged_rate:
        own = last.logged_rate * last.step_ms / 1000 * log.steps_per_s
        if not tokens:
            log.tokens_per_s = own
            log.notes.append(f"it does not give its batch, so the tokens follow its tok/sec: {_TOO_LOW}")
        elif own < 0.9 * tokens * log.steps_per_s:
            set_beside(log, "tok/sec", own, "tokens_per_s", _TOO_LOW)
    return log
