"""Kills a sweep at random moments until it finishes, and sets its end against an undisturbed one's."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from repositories import commit, git
from sweeps import TINY_BERT, start_to_kill, table, wait_until, wait_until_no_process_is_left, write_config

STAND_IN = """
setsid sleep 600 &
run=${2##*-r}
sleep 0.2
[ $1 = 0 ] && echo CUDA out of memory && exit 1
echo ips: $((($1 * 10 + (${run%%/*} * 5 + $1) % 7) * MACHINE))
"""
"""Its noise depends on the run's number alone. MACHINE is the speed of the machine."""
SCRIPT = """
import sys, time, torch
now = 1.0
time.perf_counter = lambda: now
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    model(torch.randn(4, 8)).square().mean().backward()
    time.sleep(0.01)
    now += int(sys.argv[1]) / 64
    optimizer.step()
    model.zero_grad()
"""
"""It keeps a clock of its own, so that its figures repeat."""
VARYING = re.compile(
    r'href="data:[^"]*"|\d+-\d+-\d+ \d+:\d+ UTC|attempt-\d+|runs and \w+\.'
    r"| ?Other processes took \d+% of the cores(, so a quiet machine may differ)?\."
)
"""Downloads hold the runs' times of day."""


def command(rate):
    Path("stand_in.sh").write_text(STAND_IN)
    return {"command": ["sh", "-c", f"exec sh stand_in.sh {rate} {{run_dir}}"], "metric": "ips: ([0-9]+)"}


def configure(**experiments):
    write_config({"machine_card": False, "experiments": experiments})
    return ["run", "sweep.yaml"]


def rounds(rates=(1000, 1001, 1200, 1201, 0)):
    """Two are equally far ahead, so fresh rounds confirm one."""
    settings = command("{rate}")
    return configure(
        auto={"workload": "command", "settings": settings, "matrix": {"rate": list(rates)}},
        fixed={"workload": "command", "settings": settings, "matrix": {"rate": [700, 900]}, "repeats": 4},
    )


def search():
    settings = command("$((1000 + 300 * {a} + 100 * {b} - 200 * {c}))")
    return configure(
        e={"workload": "command", "settings": settings, "search": {name: [0, 1] for name in "abc"}}
    )


def bisection():
    git("init")
    commits = [commit(str(n), speed=str(1000 if n < 2 else 700)) for n in range(3)]
    configure(e={"workload": "command", "settings": command("$(head -c 9 speed.py)")})
    return ["bisect", commits[0], commits[-1], "sweep.yaml"]


def script():
    Path("train.py").write_text(SCRIPT)
    settings = {"command": [sys.executable, "train.py", "{ticks}"], "warmup_steps": 2, "steps": 6}
    return configure(
        e={
            "workload": "script",
            "settings": settings,
            "roles": {"ticks": "switch"},
            "matrix": {"ticks": [2, 1]},
            "parity": False,
            "repeats": 2,
        }
    )


def training():
    return configure(
        e={"workload": "bert", "settings": TINY_BERT | {"devices": 2, "device": "cpu"}, "repeats": 2}
    )


def whole_report():
    texts = [VARYING.sub("", Path("results", name).read_text()) for name in ("report.html", "summary.md")]
    return [*texts, columns("runs", "point", "run_id", "status", "samples_per_s", "round")]


def columns(name, *names):
    return [[row[each] for each in names] for row in table(name)]


def verdicts():
    return [
        (row["point"], row["verdict"], pytest.approx(float(row["speedup"] or 0), rel=0.02))
        for row in table("summary")
    ]


class Scene(NamedTuple):
    prepare: Callable
    """Writes its files, and gives the arguments of `stepbench`."""
    outcome: Callable
    span_s: float
    """Within which a kill comes at first. It is longer where few kills must cover a whole sweep."""
    drifts: bool = False
    """The machine has another speed after each kill."""


SCENES = {
    "rounds": Scene(rounds, whole_report, 5),
    "drift": Scene(lambda: rounds((1000, 1001, 1200)), verdicts, 5, drifts=True),
    "search": Scene(search, whole_report, 5),
    "bisection": Scene(bisection, whole_report, 6),
    "script": Scene(
        script, lambda: columns("summary", "samples_per_s", "speedup_low", "verdict", "parity", "runs"), 10
    ),
    "training": Scene(training, lambda: columns("runs", "run_id", "status", "final_loss"), 10),
}


def jobs(sweep):
    return [
        child
        for child in sweep.children(recursive=True)
        if re.search(r"/scripts/\w+\.py", " ".join(child.cmdline()))
    ]


def ranks(sweep):
    """With the fork servers that they come from. A shell outlives its children, and may fail later."""
    children = [child for job in jobs(sweep) for child in job.children(recursive=True)]
    return [
        each
        for each in children
        if "STEPBENCH_RUN" in each.environ()
        and each.name() != "sleep"
        and psutil.Process(each.ppid()).name() != "sh"
    ]


VICTIMS = {"main": lambda sweep: [sweep], "job": jobs, "rank": ranks, "all": None}
FAULTS = [(number, victim) for number in ("SIGKILL", "SIGTERM", "SIGINT") for victim in VICTIMS]
"""Ctrl-C is SIGINT for all."""


def strike(sweep, fault, chance):
    """Waits for a victim. Gives the rule that was at work, or None if the sweep ended first."""
    number, find = signal.Signals[fault[0]], VICTIMS[fault[1]]
    while sweep.poll() is None:
        with suppress(psutil.Error, ProcessLookupError):
            rules = re.findall(
                r"/scripts/(\w+)\.py", " ".join(word for job in jobs(sweep) for word in job.cmdline())
            )
            if not find:
                os.killpg(sweep.pid, number)
            elif victims := find(sweep):
                chance.choice(victims).send_signal(number)
            if not find or victims:
                return [*rules, "between jobs"][0]
        time.sleep(0.05)
    return None


def results():
    return {path: path.read_bytes() for path in Path("results").glob("[!.]*/**/result.json")}


def start(arguments, speed=100):
    return start_to_kill([sys.executable, "-m", "stepbench", *arguments], "../sweep.log", MACHINE=str(speed))


class Night:
    """One scene, in a folder below the current one."""

    def __init__(self, name, count):
        self.scene, self.folder = SCENES[name], Path(name, "work").absolute()
        self.folder.mkdir(parents=True)
        with contextlib.chdir(self.folder):
            self.arguments = self.scene.prepare()
            started = time.monotonic()
            assert start(self.arguments).wait(300) == 0, Path("../sweep.log").read_text()
            self.span_s = max(self.scene.span_s, 2 * (time.monotonic() - started) / count)
            self.expected, self.statuses = self.scene.outcome(), self._statuses(results())

    def disturbed(self, chance, faults):
        """From nothing, until the sweep finishes. Gives each fault that struck, with the rule that it met."""
        with contextlib.chdir(self.folder):
            shutil.rmtree("results")
            struck, finished, patience_s = Counter(), {}, self.span_s
            while True:
                sweep = start(self.arguments, chance.randrange(50, 200) if self.scene.drifts else 100)
                hits = self._strike(sweep, chance, faults, patience_s)
                struck.update(hits)
                status, said = sweep.wait(300), (hits, Path("../sweep.log").read_text())
                wait_until_no_process_is_left(30, said)

                now = results()
                assert now.items() >= finished.items(), ("a run was lost", said)
                assert len({path.parents[1] for path in now}) == len(now), ("a run was repeated", said)
                assert self._statuses(now) <= self.statuses, ("a kill was stored as a failure", said)
                assert hits or status == 0, said
                if status == 0:
                    assert self.scene.outcome() == self.expected, said
                    return struck
                patience_s = self.span_s if len(now) > len(finished) else 1.25 * patience_s
                finished = now
                if chance.random() < 0.2:
                    shutil.rmtree("results/.snakemake", ignore_errors=True)

    def _strike(self, sweep, chance, faults, patience_s):
        """A sweep outlives a rank, and tries that run once more. So it is struck again, in a later run."""
        hits, wait_s = [], chance.uniform(0.1, patience_s)
        for fault in faults:
            with suppress(psutil.TimeoutExpired):
                sweep.wait(wait_s)
            if not (rule := strike(sweep, fault, chance)):
                break
            hits.append((*fault, rule))
            if fault[1] != "rank":
                break
            count, wait_s = len(results()), chance.uniform(0, 1)
            wait_until(lambda count=count: len(results()) > count + 2 or sweep.poll() is not None, 300)
        return hits

    @staticmethod
    def _statuses(found):
        return {json.loads(raw)["status"] for raw in found.values()}


def kills(name, count, chance):
    """That many in one scene, with every kind of fault in turn."""
    night, struck = Night(name, count), Counter()
    faults = (fault for _ in range(count) for fault in chance.sample(FAULTS, len(FAULTS)))
    while struck.total() < count:
        struck += night.disturbed(chance, itertools.islice(faults, count - struck.total()))
    return struck
