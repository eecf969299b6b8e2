"""DiT and fast-DiT, and the benchmarking fork, which prints only a closing rate."""

import re
from collections import deque
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import FROM_COUNTERS, StepLog
from stepbench.readers.logs.timestamps import last_timestamp
from stepbench.records import LogStep, TrainingLog

NAME = "dit"
_STEP = re.compile(rf"\(step=(\d+)\) Train Loss: ({NUMBER}), Train Steps/Sec: ({NUMBER})")
_SUMMARY = re.compile(rf"(?:world_size:(\d+),batch_size:(\d+),)?(?<![\d.])({NUMBER}) samples/s \({NUMBER}s\)")
_PARAMETERS = re.compile(r"DiT Parameters: ([\d,]+)")
SIGNATURE = re.compile(r"Train Steps/Sec: |\d samples/s \([\d.]+s\)|DiT Parameters: ")


def read(lines: Iterable[str]) -> TrainingLog:
    log, step_log = TrainingLog(NAME, "global", basis=FROM_COUNTERS), StepLog()
    summaries = deque[re.Match[str]](maxlen=64)
    for line in filter(SIGNATURE.search, lines):
        if found := _STEP.search(line):
            time, rate = last_timestamp(line[: found.start()]), finite(found[3])
            step_log.add(LogStep(int(found[1]), time, finite(found[2]), logged_rate=rate))
        elif found := _SUMMARY.search(line):
            summaries.append(found)
        elif found := _PARAMETERS.search(line):
            log.facts["parameters"] = int(found[1].replace(",", ""))
    step_log.close(log)
    if not log.has_rate and (
        rates := [step.logged_rate for step in log.steps[1:] or log.steps if step.logged_rate]
    ):
        log.steps_per_s = len(rates) / sum(1 / rate for rate in rates)
        log.basis = "the logged rates" + (", with the warm-up in them" if len(log.steps) == 1 else "")
    if summaries:
        ranks, batch, closing = summaries[-1].groups()
        log.samples_per_s, log.basis = finite(closing), "the log's own closing rate"
        if ranks and log.samples_per_s:
            log.ranks, log.steps_per_s = int(ranks), log.samples_per_s / int(batch)
        if len(closings := list(dict.fromkeys(summary[3] for summary in summaries))) > 1:
            log.notes.append(
                f"it holds several closing rates ({', '.join(closings[-8:])}), and the last one counts"
            )
    return log
