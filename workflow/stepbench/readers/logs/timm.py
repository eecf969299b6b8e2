"""timm's train.py. The figures in brackets are the epoch's means so far, with its slow first step."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import StepLog
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(
    rf"Train: (?P<epoch>\d+) \[ *(?P<done>\d+)/(?P<total>\d+) \( *\d+%\)\] +"
    rf"Loss: +(?P<loss>{NUMBER}) \(\S+\) +"
    r"Time: [\d.]+s, +(?P<rate>\d+\.\d+)/s +\((?P<mean_s>\d+\.\d+)s, +(?P<mean_rate>\d+\.\d+)/s\) +"
    rf"LR: (?P<lr>{NUMBER})"
)
_ROUNDING_S = 0.00051


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("timm", "global", basis="its running means, without each epoch's first logged step")
    step_log, batch = StepLog("stopwatch"), 0
    for found in filter(None, map(SIGNATURE.search, lines)):
        epoch, done, total = (int(found[name]) for name in ("epoch", "done", "total"))
        mean_s, mean_rate = float(found["mean_s"]), float(found["mean_rate"])
        if not mean_rate:
            continue
        if abs(batch / mean_rate - mean_s) > _ROUNDING_S + 0.005 * mean_s / mean_rate:
            batch = round(mean_s * mean_rate)
        # The mean time has 3 decimals and the mean rate 2, so the rate is finer for all but slow steps.
        mean_s = batch / mean_rate if mean_rate > 10 * mean_s else mean_s
        step = LogStep(epoch * total + done, (done + 1) * mean_s, finite(found["loss"]))
        step.lr, step.logged_rate = finite(found["lr"]), float(found["rate"])
        step_log.add(step, batch, epoch, done)
    step_log.close(log)
    return log
