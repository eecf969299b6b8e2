"""modded-nanogpt. Its `train_time` adds up, stops for validation, and in 2024 started again after step 10."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import StepLog
from stepbench.records import LogStep, TrainingLog

TELLING = re.compile(
    rf"step:(\d+)/\d+ (?:train_loss:({NUMBER}) |val_loss:({NUMBER}) (?:val_bpb:\S+ )?)?train_time:(\d+)ms"
)


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("modded_nanogpt", "global", basis="its train_time, after its own warm-up")
    step_log, has_step_lines = StepLog("stopwatch"), False
    for found in filter(None, map(TELLING.search, lines)):
        if found[3]:
            log.facts["val_loss"] = finite(found[3]) or "not finite"
        # Step 0 is a validation alone, and a later one has the number of a step with a line of its own.
        if int(found[1]) and not (found[3] and has_step_lines):
            step_log.add(LogStep(int(found[1]), int(found[4]) / 1000, finite(found[2])))
        has_step_lines |= not found[3]
    step_log.close(log)
    return log
