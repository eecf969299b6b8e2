"""Verdicts with default settings, beside the script's own clock in complete runs without us."""

import json
import os
import re
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from sweeps import ROOT, stepbench, table

HABITS = [
    *("shards", "curriculum", "preconditioner", "evaluation_with_gradients", "slow_metric"),
    *("save_and_copy", "logging", "random_stalls", "two_periods", "sampling_once"),
]
SWEEPS = int(os.environ.get("SWEEPS", 10))


def own_rate(command):
    printed = subprocess.check_output(command.split(), text=True)
    return statistics.harmonic_mean(map(float, re.findall(r"ips: ([\d.]+)", printed)))


def compared(*arguments):
    shutil.rmtree("results", ignore_errors=True)
    done = stepbench("ab", *arguments)
    assert done.returncode == 0, done.stdout
    return table("summary")


def launches_of_the_script():
    """A profile that another launch took has cost no time."""
    results = (json.loads(path.read_text()) for path in Path("results").rglob("result.json"))
    return sum(each["kind"] != "card" and each["spent_s"] > 0 for each in results)


def bench_whole_run_planted():
    """Each has a faster plain step than the baseline, and a cost that a short window would miss."""
    shutil.copy(Path(__file__).with_name("planted_runs.py"), ".")
    own = own_rate(baseline := "python planted_runs.py 12")
    for habit in HABITS:
        _, row = compared(baseline, command := f"python planted_runs.py 10 {habit}", "--no-parity")
        truth = own_rate(command) / own
        yield f"{habit}: {float(row['speedup']):.2f}x, {row['verdict']}; its own {truth:.2f}x"


def bench_whole_run_example():
    shutil.copy(ROOT / "examples/train.py", ".")
    commands = ["python train.py", "python train.py --fused"]
    for _ in range(SWEEPS):
        before, started = list(map(own_rate, commands)), time.monotonic()
        (plain, fused), seconds = compared(*commands), time.monotonic() - started
        own = [
            statistics.harmonic_mean([rate, own_rate(each)])
            for rate, each in zip(before, commands, strict=True)
        ]
        timed_s = sum(float(row["timed_s"]) for row in table("runs"))
        yield (
            f"{float(fused['speedup']):.2f}x and {float(plain['samples_per_s']):.0f}/s; its own "
            f"{own[1] / own[0]:.2f}x and {own[0]:.0f}/s; {launches_of_the_script()} "
            f"launches in {seconds:.0f} s, {timed_s / seconds:.0%} of it timed; {fused['measured']}"
        )
