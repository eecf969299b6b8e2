"""llm.c. `ms` is one step. `tok/s` is a moving average, except in the first step."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import FROM_TIMES, StepLog
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(
    rf"step +(\d+)/\d+ *\| (?:train )?loss ({NUMBER})[^|\n]*\| norm [^|\n]*\| "
    rf"lr ({NUMBER}) \| \(?(\d+\.?\d*) ms \|"
    r"(?:[^|\n]*MFU \|)? (\d+) tok/s"
)
_BATCH = re.compile(r"total_batch_size=(\d+)\s*$|total desired batch size: (\d+)\s*$")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log = TrainingLog("llm_c", "global", basis=FROM_TIMES), StepLog()
    stated, implied = None, None
    for line in lines:
        if found := SIGNATURE.search(line):
            step_log.add(
                LogStep(
                    int(found[1]), None, finite(found[2]), finite(found[3]), float(found[4]), int(found[5])
                )
            )
            implied = float(found[4]) * int(found[5]) / 1000 if found[1] == "1" else implied
        elif found := _BATCH.search(line):
            stated = int(found[1] or found[2])
    step_log.close(log, stated or implied)
    return log
