"""Whether parity tells the speed-ups that silently changed training from honest ones."""

import os
import shutil
from pathlib import Path

from sweeps import plan_experiment, sweep

CASES = Path(__file__).with_name("speed_ups")


def parity_of(baseline, changed):
    variants = {name: {"command": each.split()} for name, each in (("a", baseline), ("b", changed))}
    plan = plan_experiment("script", variants=variants, roles={"command": "switch"}, repeats=1)
    row = sweep(plan)["b"]
    shutil.rmtree("results")
    state, detail = (row.parity.state, row.parity.detail) if row.parity else (row.status, row.reason)
    return state, f"{state}, after {len(row.passes)} passes: {detail}"


def bench_silent_changes():
    """`CASE=word` takes the cases with that word in their name."""
    right, paths = 0, sorted(each for each in CASES.glob("*.py") if os.environ.get("CASE", "") in each.stem)
    for path in paths:
        shutil.copy(path, ".")
        state, said = parity_of(f"python {path.name}", f"python {path.name} changed")
        right += state == ("pass" if path.name.startswith("honest") else "fail")
        yield f"{path.stem}: {said}"
    yield f"{right} of {len(paths)} are right"
