"""build-nanogpt. `dt` is one step, with the evaluation that came before it."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import FROM_TIMES, StepLog
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(
    rf"step +(\d+) \| loss: ({NUMBER}) \|(?: \w+:? {NUMBER} \|)*? dt: (\d+\.\d+) ?ms \| tok/sec: (\d+\.\d+)"
)
_EVALUATION = re.compile(r"(validation loss|HellaSwag accuracy): \S+")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log, tokens = TrainingLog("build_nanogpt", "global", basis=FROM_TIMES), StepLog(), None
    for line in lines:
        if found := SIGNATURE.search(line):
            step_log.add(
                LogStep(int(found[1]), None, finite(found[2]), None, float(found[3]), float(found[4]))
            )
            tokens = float(found[3]) * float(found[4]) / 1000
        elif found := _EVALUATION.search(line):
            step_log.pause(found[0])
    step_log.close(log, tokens)
    return log
