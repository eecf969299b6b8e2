"""NVIDIA's BERT as it logged in 2019, before DLLogger. Its steps have no times."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import StepLog
from stepbench.records import LogStep, TrainingLog

_STEP = re.compile(rf"Step: ?(\d+) Average Loss = ({NUMBER}) Step Loss = {NUMBER} LR ({NUMBER})")
_SUMMARY = re.compile(rf"training throughput phase([12]): ({NUMBER}) sequences/second")
_FINAL = re.compile(rf"Total Steps: ?[\d.]+ Final Loss = ({NUMBER})")
SIGNATURE = re.compile("|".join(each.pattern for each in (_STEP, _SUMMARY, _FINAL)))


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log = TrainingLog("nvidia_bert", "global"), StepLog()
    for line in lines:
        if found := _STEP.search(line):
            step_log.add(LogStep(int(found[1]), loss=finite(found[2]), lr=finite(found[3])))
        elif found := _SUMMARY.search(line):
            log.samples_per_s, log.basis = finite(found[2]), f"the log's own throughput of phase {found[1]}"
            log.facts[f"phase{found[1]}_samples_per_s"] = float(found[2])
        elif found := _FINAL.search(line):
            log.facts["final_loss"] = float(found[1])
    step_log.close(log)
    if log.samples_per_s:
        log.notes.append(
            "the script takes its throughput from the progress bar's last rate; before 2019-10-15 that was "
            "too high by the accumulation factor"
        )
    return log
