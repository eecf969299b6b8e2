"""Whether `stepbench profile` names a planted cause and its line, and how true its gain is."""

import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).with_name("planted_causes.py")
CAUSES = {
    "decoding": "loader",
    "slow_disk": "loader",
    "prefetching": "waiting",
    "metric": "python",
    "logging": "logging",
    "evaluation": "evaluation",
    "saving": "saving",
    "upload": "pauses",
    "optimiser": "optimiser",
    "threads": "threads",
    "nothing": None,
}


def own_rate(*words):
    printed = subprocess.check_output([sys.executable, SCRIPT.name, *words], text=True)
    return float(re.search(r"ips: (.*)", printed)[1])


def findings(*words):
    command = [sys.executable, "-m", "stepbench", "profile", "--json", "--", "python", SCRIPT.name, *words]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))["findings"]


def bench_planted_causes():
    """`CASE=word` takes the causes with that word in their name."""
    lines = Path(shutil.copy(SCRIPT, ".")).read_text().splitlines()
    for planted, cause in CAUSES.items():
        if os.environ.get("CASE", "") not in planted:
            continue
        line = next((number for number, text in enumerate(lines, 1) if text.endswith(f"# {planted}")), None)
        if not (found := findings(planted)):
            yield f"{planted}: no finding, {'wrong' if cause else 'right'}"
            continue
        first = found[0]
        truth = statistics.median(own_rate(planted, "mended") / own_rate(planted) for _ in range(3))
        is_right = (first["cause"], first["line"]) == (cause, line)
        yield (
            f"{planted}: {first['cause']} at line {first['line']}, {'right' if is_right else 'wrong'}; "
            f"a gain of {first['gain'] or 0:.2f}x against {truth:.2f}x; {len(found) - 1} further findings"
        )
