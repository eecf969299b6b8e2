"""Megatron-LM and its forks. Its timer stops for evaluation and saving, and gives a mean over steps."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import FROM_TIMES, StepLog
from stepbench.readers.logs.timestamps import last_timestamp
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(r"\| elapsed time per iteration \((ms|s)\): ")
_HEAD = re.compile(r"iteration +(\d+)/ *\d+ \|")
# Primus follows a value with its running mean.
_FIELD = re.compile(rf"\| ([^|:]+): +({NUMBER})(?:/{NUMBER})? *(?=\|)")
_NEOX_RATE = re.compile(r"samples/sec: (\d+\.\d+) \| iteration")
_SETTING = re.compile(r"\bseq_length \.{3,} (\d+)\s*$")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log, length = TrainingLog("megatron", "global", basis=FROM_TIMES), StepLog(), None
    for line in lines:
        if "per iteration" not in line:
            if "seq_length" in line and (found := _SETTING.search(line)):
                length = int(found[1])
            continue
        *_, head = None, *_HEAD.finditer(line)
        fields = {name: finite(value) for name, value in _FIELD.findall(line, head.end() - 1)} if head else {}
        step_ms = fields.get("elapsed time per iteration (ms)")
        step_ms = step_ms or 1000 * (fields.get("elapsed time per iteration (s)") or 0)
        batch = fields.get("global batch size")
        if not batch and (own := _NEOX_RATE.search(line)):
            batch = round(float(own[1]) * step_ms / 1000)
        if not head or not step_ms:
            continue
        step = LogStep(
            int(head[1]), last_timestamp(line[: head.start()]), fields.get("lm loss"), None, step_ms
        )
        step.lr = fields.get("learning rate")
        _without_the_first(step, step_log)
        step_log.add(step, batch or 0)
        if (tokens := fields.get("consumed tokens")) and (samples := fields.get("consumed samples")):
            length = round(tokens / samples)
    step_log.close(log)
    log.tokens_per_s = log.samples_per_s * length if log.samples_per_s and length else None
    return log


def _without_the_first(step: LogStep, step_log: StepLog) -> None:
    """Takes iteration 1 out of the next step time: versions with timestamps print it and keep timing."""
    first, origin = step_log.steps.last, step_log.origin
    if first and first.seconds == 0 and origin and step.seconds and step.step > first.step:
        by_the_clock = 1000 * (step.seconds - origin) / (step.step - first.step)
        if step.step_ms and 0 < by_the_clock < step.step_ms - 1000 / (step.step - first.step):
            step.step_ms = by_the_clock
