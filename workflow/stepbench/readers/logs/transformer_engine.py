"""TransformerEngine's test of GEMM and communication overlap. A step is one GEMM with its collective."""

import re
from collections import deque
from collections.abc import Iterable

from stepbench.readers.logs.fields import NUMBER
from stepbench.readers.logs.step_log import Recent, Selection
from stepbench.records import LogStep, Parity, TrainingLog

_TIME = re.compile(rf"(?:Avg\.|individual) GPU time for (.+?): (?:with overlap = )?({NUMBER}) ms")
_PARTS = {
    "overlapped_ms": re.compile(rf"Toverlap = ({NUMBER}) ms"),
    "serial_ms": re.compile(rf"Tnon-overlap = ({NUMBER}) ms"),
    "gemm_ms": re.compile(rf"Tgemm +=  ?({NUMBER}) ms"),
    "comm_ms": re.compile(rf"Tcomm = ({NUMBER}) ms"),
}
_CHECK = re.compile(r"NUMERICAL CHECK (PASSED|FAILED):? *(.*)")
SIGNATURE = re.compile(r"(Avg\.|individual) GPU time for .+: |NUMERICAL CHECK (PASSED|FAILED)")


def read(lines: Iterable[str]) -> TrainingLog:
    log = TrainingLog("transformer_engine", "global", basis="the log's own mean time, on the slowest rank")
    ranks: set[str] = set()
    runs, steps, seen = deque[str](maxlen=9), Selection(), Recent()
    last = LogStep(0)
    for line in lines:
        if (check := _CHECK.search(line)) and not (log.parity and log.parity.state == "fail"):
            log.parity = Parity("pass" if check[1] == "PASSED" else "fail", check[2][:200])
        if not (found := _TIME.search(line)):
            continue
        parts = {name: float(part[1]) for name, pattern in _PARTS.items() if (part := pattern.search(line))}
        step_ms = parts.get("overlapped_ms", float(found[2]))
        rank = "".join(re.findall(r"\[rank:(\d+)\]", line)) + found[0][:3]
        if not seen.is_new((rank, found[0])):
            continue
        if rank in ranks or found[1] != log.facts.get("name"):
            ranks.clear()
            runs.append(f"{found[1]}: {step_ms:.4g} ms")
            steps.add(last := LogStep(last.step + 1, step_ms=step_ms))
            log.facts = {"name": found[1]}
        ranks.add(rank)
        last.step_ms = step_ms = max(step_ms, last.step_ms or 0)
        log.facts |= parts | {"step_ms": step_ms}
        log.steps_per_s = 1000 / step_ms if step_ms else None
    steps.put_in(log)
    if len(runs) > 1:
        log.notes.append(f"the last of its runs counts; before it: {'; '.join(list(runs)[:-1])}")
    return log
