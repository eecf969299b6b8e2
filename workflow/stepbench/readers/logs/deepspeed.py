"""DeepSpeed's throughput timer."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.pace import ANY_PAUSE
from stepbench.readers.logs.step_log import FROM_COUNTERS, StepLog, set_beside
from stepbench.readers.logs.timestamps import last_timestamp
from stepbench.records import LogStep, TrainingLog

# In 2022 it counted micro-batches, and knew nothing of accumulation.
SIGNATURE = re.compile(
    r"(?:epoch=(?P<epoch>\d+)/micro_step=\d+/global_step=(?P<update>\d+)"
    r"|\] (?P<early_epoch>\d+)/(?P<micro>\d+)), "
    rf"(?:RunningAvg)?SamplesPerSec=(?P<mean>{NUMBER}),"
)
INSIDE_OTHERS = "that covers only the time inside DeepSpeed's own timer"
_SAVING = re.compile(r"Checkpoint \S+ is about to be saved")
_SETTING = re.compile(r"\b(train_batch_size|gradient_accumulation_steps) +\.* *(\d+)\s*$")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log = TrainingLog("deepspeed", "global", basis=FROM_COUNTERS), StepLog(pause=ANY_PAUSE)
    settings, counts_updates = dict[str, int](), True
    for line in lines:
        if found := "SamplesPerSec" in line and SIGNATURE.search(line):
            counts_updates, time = bool(found["update"]), last_timestamp(line[: found.start()])
            step = LogStep(int(found["update"] or found["micro"]), time, logged_rate=finite(found["mean"]))
            step_log.add(step, epoch=int(found["epoch"] or found["early_epoch"]))
        elif found := "is about to be saved" in line and _SAVING.search(line):
            step_log.pause(found[0])
        elif found := "config.py" in line and _SETTING.search(line):
            settings[found[1]] = int(found[2])
    step_log.close(log)
    own = log.steps[-1].logged_rate if log.steps else None
    if log.steps_per_s and not counts_updates:
        log.steps_per_s /= settings.get("gradient_accumulation_steps") or 1
        if "gradient_accumulation_steps" not in settings:
            log.notes.append("a step is a micro-batch")
    if log.steps_per_s and (batch := settings.get("train_batch_size")):
        log.samples_per_s = batch * log.steps_per_s
        set_beside(log, "RunningAvgSamplesPerSec", own, "samples_per_s", INSIDE_OTHERS)
    elif own and own > 0:
        log.samples_per_s, log.basis = own, "its last RunningAvgSamplesPerSec, and its timestamps"
        check = f"; it is right if a step has {own / log.steps_per_s:.4g} samples" if log.steps_per_s else ""
        log.notes.append(
            f"it does not give its batch, so the samples/s are its own figure: {INSIDE_OTHERS}{check}"
        )
    return log
