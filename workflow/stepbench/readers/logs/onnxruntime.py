"""ONNX Runtime's BERT trainer: its output, or the JSON of `--perf_output_dir`. A step is a micro-batch."""

import re
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER, finite
from stepbench.readers.logs.step_log import Recent, Selection
from stepbench.records import LogStep, TrainingLog

STABILISED_STEPS = 128

_STEP = re.compile(rf"Round \d+, Step: (\d+), epoch: .*?time: ({NUMBER}) ms, throughput: ({NUMBER}) ex/sec")
_RANGE = re.compile(r"Training data range: \[(\d+) - (\d+)\)")
_LOSS = re.compile(rf"#examples: \d+, total_loss: ({NUMBER})")
_SUMMARY = re.compile(
    r'(?<!Step )\b(Batch ?[sS]ize|(?:Stabilized ?|EndToEnd ?)?Throughput)(?:: |"\s*:\s*)'
    rf"({NUMBER})(?= Examples|\s*[,}}]|\s*$)"
)
SIGNATURE = re.compile(
    r'Round \d+, Step: \d+, epoch|Throughput: \S+ Examples / Second|"(Stabilized|EndToEnd)Throughput"\s*:'
)
# Other programs print these too.
_WANTED = re.compile(
    rf'{SIGNATURE.pattern}|Training data range: |#examples: |Batch size: \d+\s*$|"(BatchSize|Throughput)"\s*:'
)


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("onnxruntime", "per_rank")
    steps, selection, first = Recent(), Selection(), 0
    summaries: dict[str, list[float]] = {}
    batch: float | None = None
    last = None
    for line in filter(_WANTED.search, lines):
        if found := _STEP.search(line):
            if "StabilizedThroughput" in summaries and int(found[1]) <= first:
                log.notes = ["it holds several runs or phases, and the last one counts"]
                steps, selection, summaries = Recent(), Selection(), {}
            # Every rank prints each step, and the slowest counts.
            if (number := int(found[1])) not in steps:
                first = min(first, number) if steps else number
                steps[number] = LogStep(number, logged_rate=finite(found[3]))
                selection.add(steps[number])
            last = steps[number]
            last.step_ms = max(last.step_ms or 0, float(found[2]))
        elif found := _RANGE.search(line):
            batch = int(found[2]) - int(found[1])
        elif (found := _LOSS.search(line)) and last:
            last.loss = finite(found[1])
        else:
            for key, value in _SUMMARY.findall(line):
                summaries.setdefault(key.replace(" s", "S").replace(" ", ""), []).append(float(value))
    selection.put_in(log)
    log.steps.sort(key=lambda step: step.step)
    stated_batch = summaries.pop("BatchSize", [batch])[-1]
    log.facts = {name: min(values) for name, values in summaries.items()}
    if closing := summaries.get("StabilizedThroughput") or summaries.get("Throughput"):
        # Each rank prints one. Two that are equal may be one line that was logged twice.
        log.samples_per_s = finite(min(closing))
        log.ranks = len(closing) if len(set(closing)) == len(closing) > 1 else None
        log.steps_per_s = min(closing) / stated_batch if stated_batch else None
        log.basis = f"the log's own {'stabilised ' if 'StabilizedThroughput' in summaries else ''}throughput"
    else:
        timed = [steps[number].step_ms for number in sorted(steps)[1:][-STABILISED_STEPS:]]
        log.steps_per_s = 1000 * len(timed) / sum(timed) if any(timed) else None
        log.samples_per_s = log.steps_per_s * batch if log.steps_per_s and batch else None
        log.basis = f"the times of the last {len(timed)} steps"
    return log
