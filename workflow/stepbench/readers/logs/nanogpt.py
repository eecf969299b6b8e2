"""nanoGPT. A line's time is that of one iteration, with the evaluation that came before it."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import COUNT, NUMBER, count, finite
from stepbench.readers.logs.step_log import FROM_TIMES, StepLog
from stepbench.records import LogStep, TrainingLog

TELLING = re.compile(rf"iter (\d+): loss ({NUMBER}), time (\d+\.?\d*)ms")
_EVALUATION = re.compile(rf"step (\d+): train loss {NUMBER}, val loss")
_BATCH = re.compile(rf"tokens per iteration will be: ({COUNT})\s*$")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log, tokens = TrainingLog("nanogpt", "global", basis=FROM_TIMES), StepLog(), None
    evaluated = -1
    for line in lines:
        if found := TELLING.search(line):
            if (number := int(found[1])) == evaluated:
                step_log.pause(found[0])
            step_log.add(LogStep(number, None, finite(found[2]), None, float(found[3])))
        elif found := _EVALUATION.search(line):
            evaluated = int(found[1])
        elif found := _BATCH.search(line):
            tokens = count(found[1])
    step_log.close(log, tokens)
    return log
