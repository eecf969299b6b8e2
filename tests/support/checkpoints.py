"""Kills sweeps in a folder with real checkpoints, and watches that folder all the while."""

import contextlib
import shutil
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from guarded import fingerprint
from nights import FAULTS, start, strike
from repositories import commit, git
from sweeps import SUPPORT, table, wait_until, wait_until_no_process_is_left, write_config

SHORT = ["--warmup-steps", "2", "--steps", "6"]


def ab(*further):
    return ["ab", "python train.py", "python train.py --other", *SHORT, *(further or ("--repeats", "2"))]


def tune():
    return ["tune", *SHORT, "--repeats", "2", "--budget", "4m", "--", "python", "train.py"]


def bisect():
    git("init")
    git("add", "train.py")
    commits = [commit(delay=f"DELAY_S = {seconds}") for seconds in (0.01, 0.01, 0.5)]
    settings = {"command": ["python", "train.py"], "warmup_steps": 2, "steps": 6}
    write_config({"experiments": {"e": {"workload": "script", "settings": settings, "repeats": 4}}})
    return ["bisect", commits[0], commits[-1], "sweep.yaml"]


def kills(library, command, count, chance):
    """Strikes the command that many times, then lets it finish. Gives the faults, and the count of looks."""
    (folder := Path(f"{library}-{command.__name__}", "work").absolute()).mkdir(parents=True)
    with contextlib.chdir(folder):
        shutil.copy(SUPPORT / f"checkpointing_scripts/with_{library}.py", "train.py")
        Path("delay.py").write_text("DELAY_S = 0")
        subprocess.run([sys.executable, "train.py", "--first"], check=True, capture_output=True)
        arguments, struck = command(), Counter()
        with watching(folder) as looks:
            for fault in chance.choices(FAULTS, k=count):
                sweep = start(arguments)
                # Each blow falls shortly after a run has saved into its view.
                wait_until(lambda sweep=sweep: _has_saved(sweep) or sweep.poll() is not None, 300)
                with suppress(psutil.TimeoutExpired):
                    sweep.wait(chance.uniform(0, 0.3))
                if rule := strike(sweep, fault, chance):
                    struck[(*fault, rule)] += 1
                if fault[1] == "rank" and sweep.poll() is None:  # A sweep outlives a rank.
                    sweep.kill()
                sweep.wait(300)
                wait_until_no_process_is_left(30)
                shutil.rmtree("results/.sweep/views", ignore_errors=True)
            assert start(arguments).wait(1800) == 0, Path("../sweep.log").read_text()
        assert "crashed" not in {row["status"] for row in table("runs")}
    return struck, len(looks)


def _has_saved(sweep):
    """The user's last checkpoint is that of step 10."""
    with suppress(OSError):
        return any(Path("results/.sweep/views").glob(f"run-*{Path.cwd()}/out/*1[2-9]*"))


@contextlib.contextmanager
def watching(folder):
    """Asserts that the folder is the same before, after and at every look in between."""
    before, looks, has_ended = fingerprint(folder), [], threading.Event()
    assert any(name.startswith("out/") for name in before)

    def look():
        while not has_ended.wait(0.5):
            looks.append(False)
            looks[-1] = fingerprint(folder) == before

    (watcher := threading.Thread(target=look)).start()
    try:
        yield looks
    finally:
        has_ended.set()
        watcher.join()
    assert fingerprint(folder) == before
    assert looks and all(looks)
