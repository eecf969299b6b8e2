"""nccl-tests and rccl-tests: the bus bandwidth at the best size, out of place or in place."""

import re
from collections import deque
from collections.abc import Iterable

from stepbench.records import Parity, TrainingLog

SIGNATURE = re.compile(r"algbw +busbw +(#wrong|error)")
WITHOUT_A_RATE = "it measures a collective's bandwidth"
_HALF = r" +[\d.e+]+ +\d+\.\d+ +(\d+\.\d+) +(?:N/A|[\d.e+-]+)"
_ROW = re.compile(rf"(?<!\S)(\d+) +\d+ +[a-z]\w*(?: +[a-z]\w*)?(?: +-?\d+)?{_HALF}{_HALF}(?!\S)")
_NAME = re.compile(r"Collective test starting: (\w+?)(?:_perf)?\s*$")
_MEAN = re.compile(r"Avg bus bandwidth *: *(\d+\.?\d*)")
_CHECK = re.compile(r"Out of bounds values *: *(\d+) (OK|FAILED)")


def read(lines: Iterable[str]) -> TrainingLog:
    log, tests = TrainingLog("nccl_tests", "global"), deque[dict[str, float | str]](maxlen=16)
    test: dict[str, float | str] = {}
    for line in lines:
        if found := _ROW.search(line):
            if (best := max(float(found[2]), float(found[3]))) > float(test.get("peak_bus_gb_per_s", -1)):
                test |= {"peak_bus_gb_per_s": best, "peak_at_bytes": int(found[1])}
        elif found := _NAME.search(line):
            test["collective"] = found[1]
        elif (found := _CHECK.search(line)) and found[2] == "FAILED":
            log.parity = Parity("fail", f"{found[1]} values were out of bounds")
        elif (found := _MEAN.search(line)) and "peak_at_bytes" in test:
            tests.append(test | {"mean_bus_gb_per_s": float(found[1])})
            test = {}
    if "peak_at_bytes" in test:
        tests.append(test)
    for number, each in enumerate(tests, 1):
        names = [other.get("collective") for other in tests]
        name = (
            each["collective"]
            if names.count(each.get("collective")) == 1 and "collective" in each
            else f"test {number}"
        )
        log.facts |= {
            f"{name}: {key}" if len(tests) > 1 else key: value
            for key, value in each.items()
            if value != name or len(tests) == 1
        }
    if any("mean_bus_gb_per_s" in each for each in tests):
        log.notes.append("its own Avg bus bandwidth is a mean over all sizes, small ones included")
    return log
