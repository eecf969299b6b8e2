"""PaddleSpeech's trainer.

Its `ips` is the rate of the one micro-batch that is logged. That is the slow one, which ends in an update,
so the throughput comes from the counters.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import FROM_COUNTERS, StepLog
from stepbench.readers.logs.timestamps import last_timestamp
from stepbench.records import LogStep, TrainingLog

SIGNATURE = re.compile(r"Train: Rank: \d+, epoch: ")
_FIELD = re.compile(rf"(\w+) ?: ({NUMBER})(?=[,/ ]|$)")
_NEEDED = {"Rank", "epoch", "step", "batch_size", "accum", "step_cost"}
"""The fields that a line must have. A cut line may end inside any number, but these never come last."""


def read(lines: Iterable[str]) -> TrainingLog:
    by_rank, broken, counts_batches = defaultdict[float, StepLog](StepLog), 0, False
    for line in filter(SIGNATURE.search, lines):
        *_, found = SIGNATURE.finditer(line)
        fields = {key: float(value) for key, value in _FIELD.findall(line, found.start())}
        if not (fields.keys() >= _NEEDED and (time := last_timestamp(line[: found.start()]))):
            broken += 1
            continue
        step = LogStep(int(fields["step"]), time, finite(fields.get("loss")), finite(fields.get("lr")))
        step.logged_rate = finite(fields.get("ips"))
        done = fields["iter"] / fields["accum"] if "total" in fields else None
        counts_batches |= done is not None
        if done is not None or not counts_batches:
            by_rank[fields["Rank"]].add(step, fields["batch_size"] * fields["accum"], fields["epoch"], done)
    logs = [TrainingLog("paddlespeech", "per_rank", basis=FROM_COUNTERS) for _ in by_rank or [None]]
    for rank, each in zip(sorted(by_rank), logs, strict=False):
        by_rank[rank].close(each)
    log = logs[0]
    if paces := [(each.samples_per_s, each.steps_per_s) for each in logs if each.samples_per_s]:
        log.samples_per_s, log.steps_per_s = min(paces)
    if logged := [step.logged_rate for step in log.steps if step.logged_rate]:
        log.facts["logged_ips"] = statistics.harmonic_mean(logged)
    if broken:
        log.notes.insert(0, f"{broken} step lines are cut short or have no time, and are left out")
    log.ranks = len(by_rank) if len(by_rank) > 1 else None
    return log
