"""torchtitan. Its `tps` is one device's, so the rate comes from the timestamps."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import COUNT, NUMBER, count, finite, stamp
from stepbench.readers.logs.pace import ANY_PAUSE
from stepbench.readers.logs.step_log import FROM_COUNTERS, StepLog
from stepbench.records import LogStep, TrainingLog

TELLING = re.compile(
    rf"step: +(\d+) +loss: +({NUMBER}) +(?:grad_norm: +\S+ +)?memory: +[\d.]+GiB\S* +[tw]ps: ({COUNT}) "
)
_BATCH = re.compile(r"global batch size (\d+),.* sequence length (\d+),")
_PAUSE = re.compile(
    r"Saving (the|a full) checkpoint|Dumping (profiler traces|memory snapshot)|Training starts at"
)


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log = TrainingLog("torchtitan", "global", basis=FROM_COUNTERS), StepLog(pause=ANY_PAUSE)
    batch = length = 0
    for line in lines:
        if found := TELLING.search(line):
            if line[: found.start()].endswith("validate "):
                step_log.pause(found[1])
            elif time := stamp(line[: found.start()]):
                step_log.add(
                    LogStep(int(found[1]), time, finite(found[2]), logged_rate=count(found[3])), batch
                )
            continue
        if (found := _PAUSE.search(line)) and (time := stamp(line[: found.start()])):
            step_log.pause((found[0], time), time)
        if found := _BATCH.search(line):
            batch, length = map(int, found.groups())
    step_log.close(log, batch * length)
    if log.steps_per_s and not batch:
        log.notes.append("it lacks the line that gives the batch; its `tps` are one device's")
    return log
