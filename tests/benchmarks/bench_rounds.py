"""How soon a sweep reaches a verdict, and whether that is right."""

import json
import math
import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from scipy import stats

from measuring import cost, seconds_of
from stepbench.analysis import pairing
from stepbench.hardware.machine import probe
from stepbench.report.phrases import brief
from sweeps import SUPPORT, measure, plan_planted, snakemake_command, table, write_config

SCRIPT = """
import sys, time, torch
square = torch.randn({side}, {side})
for step in range(23):
    started = time.perf_counter()
    for _ in range(int(sys.argv[1])):
        square @ square
    print("ips:", 1 / (time.perf_counter() - started))
"""
"""The planted step, as a script."""


def side_for_20_ms():
    """Of the matrices, so that 100 products take that long here."""

    def miss(side):
        square = torch.randn(side, side)
        return abs(min(seconds_of(lambda: [square @ square for _ in range(20)]) for _ in range(10)) - 0.004)

    return min(range(128, 400, 16), key=miss)


def sweep(variants, settings, **effort):
    """As a user runs it, with parity and the machine card. Gives its seconds and the judged rows."""
    shutil.copy(SUPPORT / "planted.py", ".")
    experiment = {"workload": "planted.py:Planted", "settings": {"batch": 1} | settings, "variants": variants}
    write_config({"experiments": {"e": experiment}} | effort)
    shutil.rmtree("results", ignore_errors=True)
    return cost(snakemake_command(), watch_memory=False).seconds, table("summary")[1:]


def said(row):
    figures = (float(row[f"speedup{end}"]) for end in ("", "_low", "_high"))
    return "{verdict}, {:.3f}x ({:.3f} to {:.3f}) in {rounds} rounds".format(*figures, **row)


@contextmanager
def neighbour(seed):
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("neighbour.py"), str(seed), "1800"]
    ) as process:
        try:
            yield
        finally:
            process.kill()


def bench_default_sweep():
    first = cost(snakemake_command(config=None), watch_memory=False)
    verdicts = Counter(row["verdict"] for row in table("summary") if row["verdict"] not in ("", "baseline"))
    timed_s = sum(float(row["timed_s"]) for row in table("runs"))
    yield f"{first.seconds:.0f} s, {timed_s / first.seconds:.0%} in timed steps (targets: 300 s, 40%)"
    yield f"{dict(verdicts)}, {len(first.output.splitlines())} lines (targets: 80% settled, 120 lines)"
    Path("bare").mkdir()
    Path("bare/Snakefile").write_text('rule all:\n    output: touch("done")\n')
    bare = [sys.executable, "-m", "snakemake", "--cores", "all", "-s", "bare/Snakefile", "-d", "bare"]
    pairs = [(cost(snakemake_command(config=None), False), cost(bare, False)) for _ in range(4)][1:]
    assert all("Nothing to be done" in each.output for pair in pairs for each in pair)
    ours, theirs = (sum(each.seconds for each in side) / 3 for side in zip(*pairs, strict=True))
    yield f"again {ours:.1f} s, beside {theirs:.1f} s for a Snakefile of one rule (target: 3 s)"


def bench_neighbour():
    settings = {"side": side_for_20_ms(), "products": 100}
    for seed in range(3):
        with neighbour(seed):
            seconds, (more, twin) = sweep(
                {"base": {}, "more": {"products": 108}, "twin": {"twin": 1}}, settings
            )
        yield f"{seconds:.0f} s; 8% more: {said(more)}; twin: {said(twin)} (target: `slower` in 180 s)"


def three_percent(settings, more):
    found, deviations = [], []
    for _ in range(10):
        seconds, (row,) = sweep({"base": {}, "more": more}, settings)
        found += [seconds] * (row["verdict"] == "slower")
        steps = [math.log(float(step["step_ms"])) for step in table("steps") if step["timed"] == "True"]
        deviations.append(statistics.stdev(steps))
        yield f"{seconds:.0f} s, a step of {float(row['step_ms']):.0f} ms: {said(row)}"
    yield f"found in {len(found)} of 10, and within 60 s in {sum(each < 60 for each in found)} (target: 9)"
    yield f"single steps vary by {statistics.median(deviations):.1%}"


def bench_three_percent_of_products():
    """In a virtual machine, the host's other guests make this step noisy, unseen by the kernel."""
    yield from three_percent({"side": side_for_20_ms(), "products": 100}, {"products": 103})


def bench_three_percent_of_a_sleep():
    """It stands in for a quiet machine."""
    yield from three_percent({"sleep_ms": 20}, {"sleep_ms": 20.6})


def bench_drift():
    script = "echo >> count; awk -v n=$(wc -l < count) 'BEGIN {{ print \"ips:\", {gain} * 0.99 ^ n }}'"
    settings = {"command": ["sh", "-c", script], "metric": "ips: ([0-9.]+)", "writes": "."}
    experiment = {"workload": "command", "settings": settings, "matrix": {"gain": [100, 110, 200]}}
    write_config({"experiments": {"e": experiment}})
    cost(snakemake_command(), watch_memory=False)
    for row in table("summary")[1:]:
        yield f"{row['point']} against 100: {said(row)} (target: found, the doubling within 8 rounds)"


def bench_identical_points():
    """Each pair has a baseline of its own."""
    cells = {"matrix": {"seed": list(range(40))}, "budget": "15m"}
    settings = {"side": side_for_20_ms(), "products": 100}
    rows = measure(plan_planted({"a": {}, "b": {"twin": 1}}, settings, probe(), **cells)).rows
    found = [row.speedup for row in rows if row.speedup]
    covered = sum(each.low <= 1 <= each.high for each in found)
    yield f"{dict(Counter(each.verdict for each in found))}; {covered} of {len(found)} intervals include 1"
    for row in rows:
        if row.speedup and not row.speedup.low <= 1 <= row.speedup.high:
            rounds = " ".join(f"{each:.3f}" for each in pairing.ratios(row, row.baseline))
            yield f"{row.label}, with a side of {settings['side']}, {row.way}: {brief(row.speedup)}; {rounds}"


def bench_turns_beside_solo_runs():
    base = {"side": side_for_20_ms(), "products": 50, "steps": "auto"}
    cases = {
        "a slow loader": (base, {"loader_ms": 10}),
        "a slow loader with a worker": (base | {"workers": 1}, {"loader_ms": 30}),
        "a cache-bound step": ({"cached_mb": 1, "steps": "auto"}, {"cached_mb": 8}),
        "a stall every 20 steps": (base, {"stall_ms": 200}),
        "300 MiB more": (base, {"ballast_mb": 300}),
    }
    for name, (settings, change) in cases.items():
        for turns in (True, False):
            shutil.rmtree("results", ignore_errors=True)
            plan = plan_planted({"a": {}, "b": change}, settings, probe(), repeats=4, turns=turns)
            a, b = measure(plan).rows
            each = (f"{row.step_ms:.1f} ms in {row.peak_memory_mb:.0f} MiB" for row in (a, b))
            yield f"{name}, {b.way}: {brief(b.speedup)}; {', '.join(each)}"


def bench_one_minute_beside_hyperfine():
    """The smallest change that is resolved is taken as half the interval's width for identical points."""
    side = side_for_20_ms()
    Path("train.py").write_text(SCRIPT.format(side=side))
    each_s = cost([sys.executable, "train.py", "100"], watch_memory=False).seconds
    commands = [f"{sys.executable} train.py 100 {twin}" for twin in "ab"]
    options = ["-N", "--runs", str(max(2, round(30 / each_s))), "--export-json", "hyperfine.json"]
    started = time.perf_counter()
    subprocess.run(["hyperfine", *options, *commands], check=True, capture_output=True)
    seconds, results = (
        time.perf_counter() - started,
        json.loads(Path("hyperfine.json").read_text())["results"],
    )
    error = math.sqrt(sum(each["stddev"] ** 2 / len(each["times"]) for each in results))
    # Its times include start-up, and a change to the step moves only the steps' share of them.
    width = stats.t.ppf(0.975, 2 * len(results[0]["times"]) - 2) * error / (23 * 0.02)
    yield f"hyperfine: {width:.1%} of the step, in {seconds:.0f} s"

    effort = {"budget": "45s", "resolution": "0.5%"}
    script = {"command": [sys.executable, "train.py", "100", "{twin}"], "metric": "ips: ([0-9.]+)"}
    experiment = {"workload": "command", "settings": script | {"warmup_steps": 3}, "matrix": {"twin": [0, 1]}}
    write_config({"experiments": {"e": experiment}} | effort)
    as_command = cost(snakemake_command(), watch_memory=False).seconds, table("summary")[1:]
    as_class = sweep(
        {"a": {}, "b": {"twin": 1}}, {"side": side, "products": 100}, **effort | {"budget": "35s"}
    )
    for name, (seconds, (row,)) in {"a command": as_command, "a class": as_class}.items():
        width = math.sqrt(float(row["speedup_high"]) / float(row["speedup_low"])) - 1
        yield f"stepbench, as {name}: {width:.1%} of the step, in {seconds:.0f} s"
