"""Short ways to plan and run sweeps in the current folder."""

import atexit
import contextlib
import csv
import dataclasses
import functools
import itertools
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import psutil
import yaml

from stepbench.analysis.judgement import judge
from stepbench.analysis.problems import problems
from stepbench.analysis.stored_results import StoredResults
from stepbench.data.extraction import extract_part
from stepbench.hardware import variables
from stepbench.launch import forks
from stepbench.launch.launcher import Launcher
from stepbench.measure import work
from stepbench.measure.runner import Runner
from stepbench.passes import profile
from stepbench.plan.config import load_config
from stepbench.plan.planner import make_plan
from stepbench.records import Machine
from stepbench.store import Store

SUPPORT = Path(__file__).parent
ROOT = SUPPORT.parents[1]
MACHINE = Machine(cpu="Test CPU", threads=1)
TINY_BERT = {"model": "tiny", "data": "sample", "seq_len": 16, "batch": 2, "warmup_steps": 1, "steps": 2}


def write_config(config, name="sweep.yaml"):
    text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def plan_config(config, machine=MACHINE, tag=""):
    return make_plan(load_config(write_config(config)), machine, tag)


@contextlib.contextmanager
def untuned_shell():
    """Tuning variables enter the ids, and ids give rounds their order. conftest.py sets two of them."""
    with mock.patch.dict(os.environ):
        for name in variables.inherited(os.environ):
            del os.environ[name]
        yield


def plan_experiment(workload="bert", machine=MACHINE, datasets=None, **experiment):
    config = {
        "repeats": 3,
        "datasets": datasets,
        "machine_card": False,
        "experiments": {"test": {"workload": workload, **experiment}},
    }
    return plan_config(config, machine)


def labels(plan):
    return [member.label for member in plan.experiments[0].members]


def settings_of(plan):
    return [plan.points[member.point].settings for member in plan.experiments[0].members]


def extract_all(plan):
    for features in plan.features.values():
        for part in range(features.parts):
            extract_part(plan, features, part, Store(), threads=1)
    return [Store().features(name) for name in plan.features]


@functools.cache
def _fork_servers():
    atexit.register((lasting := contextlib.ExitStack()).close)
    with contextlib.chdir(SUPPORT):  # Else its reaper would count among the first test's `processes_here`.
        return lasting.enter_context(forks.fork_server_pool())


@contextlib.contextmanager
def launcher_for(plan, points):
    """All tests of a process share fork servers, as a sweep's jobs do, since each takes seconds to start."""
    servers, start = _fork_servers(), forks.Forks.start

    def start_from_the_pool(self, launch, mark):
        env = {name: text for name, text in launch.env.items() if name not in ("PWD", "PYTEST_CURRENT_TEST")}
        return start(self, dataclasses.replace(launch, env=env, cwd=Path(servers.folder)), mark)

    with (
        mock.patch.object(forks.Forks, "start", start_from_the_pool),
        mock.patch.object(forks, "RENEWAL", 1000),
        Launcher(plan.machine, points, servers) as launcher,
    ):
        yield launcher


def supervise(plan, job):
    """Runs one job, and parses what it captured."""
    progress = StoredResults.read(plan, Store())
    with launcher_for(plan, [plan.points[job.point]]) as launcher:
        runner = Runner(progress, launcher)
        if profile.is_unread(runner.run(job), plan):
            work.parse(runner, job)
    return progress.attempts[job.id]


def measure(plan):
    """What the rule `measure` does, in this process. Gives the findings of the first experiment."""
    extract_all(plan)
    progress = StoredResults.read(plan, Store())
    with launcher_for(plan, list(plan.points.values())) as launcher:
        for comparison in plan.comparisons:
            list(work.run_rounds(Runner(progress, launcher), comparison, work.Clock()))
    return judge(StoredResults.read(plan, Store()))[0]


def sweep(plan):
    """What all rules that measure do, in this process. Gives the first experiment's rows, by label."""
    measure(plan)
    with launcher_for(plan, list(plan.points.values())) as launcher:
        runner = Runner(StoredResults.read(plan, Store()), launcher)
        for rule, comparison in itertools.product(
            ("prepare", "parity", "profile", "parse"), plan.comparisons
        ):
            list(work.run_passes(runner, comparison, rule, work.Clock()))
    return {row.label: row for row in judge(StoredResults.read(plan, Store()))[0].rows}


def problems_of(progress):
    return problems(progress, judge(progress))


def plan_script(command="python plain.py", settings=None, machine=MACHINE, **experiment):
    """With the programs of tests/support/scripts, and one run of each point."""
    shutil.copytree(SUPPORT / "scripts", ".", dirs_exist_ok=True)
    given = {"command": shlex.split(command), "warmup_steps": 2, "steps": 4} | (settings or {})
    return plan_experiment("script", machine, settings=given, **{"repeats": 1, "parity": False} | experiment)


def plan_planted(variants, settings, machine=MACHINE, **experiment):
    """Of the class in tests/support/planted.py."""
    shutil.copy(SUPPORT / "planted.py", ".")
    given = {"settings": {"batch": 1, "warmup_steps": 2} | settings, "variants": variants, "parity": False}
    experiments = {"e": {"workload": "planted.py:Planted"} | given | experiment}
    return plan_config({"machine_card": False, "experiments": experiments}, machine)


def run_job(plan, kind="run", task=None):
    """The plan's first job of that kind. `task` is a class in a module under tests/ to run in its place."""
    job = next(job for job in plan.jobs.values() if job.kind == kind)
    if task:
        plan.points[job.point].task = task
        plan.points[job.point].env["PYTHONPATH"] = os.pathsep.join([str(SUPPORT), str(ROOT / "workflow")])
    extract_all(plan)
    return supervise(plan, job)


def shell(script, **settings):
    """The settings of a `command` that runs this script."""
    return {"command": ["sh", "-c", script], "metric": "ips: ([0-9.]+)", **settings}


def snakemake_command(*arguments, config="sweep.yaml"):
    own = ["--snakefile", str(ROOT / "Snakefile"), *(["--configfile", config] if config else [])]
    return [sys.executable, "-m", "snakemake", *arguments, "--cores", "all", *own]


def snakemake(*arguments, config="sweep.yaml"):
    return _run(snakemake_command(*arguments, config=config))


def stepbench(*arguments):
    return _run([sys.executable, "-m", "stepbench", *arguments])


def _run(command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)


def start_to_kill(command, log_path, **env):
    """In a process group of its own, and open to Ctrl-C, which a shell's background jobs ignore."""
    with Path(log_path).open("w") as log:
        return psutil.Popen(
            command,
            stdout=log,
            stderr=log,
            env=os.environ | env,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )


def table(name):
    with Path(f"results/tables/{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return outcome


def processes_here():
    """Living processes, other than this one, whose working directory is the current one."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline"])
        if process.info["cwd"] == str(Path.cwd())
        and process.pid != os.getpid()
        and "resource_tracker" not in " ".join(process.info["cmdline"] or [])
    ]


def wait_until_no_process_is_left(seconds, *circumstances):
    deadline = time.monotonic() + seconds
    while left := processes_here():
        assert time.monotonic() < deadline, ("left", [each.info["cmdline"] for each in left], circumstances)
        time.sleep(0.05)


def parts_to_extract(plan):
    progress = StoredResults.read(plan, Store())
    return work.missing_parts(progress, work.all_left(progress))
