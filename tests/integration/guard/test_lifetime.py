"""No process that carries a run's mark outlives the run."""

import os
import signal
import subprocess
from pathlib import Path
from subprocess import PIPE

import psutil

from stepbench.guard import lifetime
from sweeps import wait_until


def start(mark, *command):
    return subprocess.Popen(command, env=os.environ | {lifetime.MARK: mark}, start_new_session=True)


def test_a_run_ends_whole_though_its_reaper_was_killed():
    with lifetime.reaper() as mark:
        daemon = start(mark, "sleep", "60")
        children = psutil.Process().children
        (reaper,) = wait_until(lambda: [each for each in children() if mark in each.cmdline()])
        reaper.kill()
    assert daemon.wait(10) == -signal.SIGKILL


def test_a_process_is_found_while_it_changes_its_program():
    Path("again.sh").write_text("exec sh again.sh")
    with lifetime.reaper() as mark:
        restless = start(mark, "sh", "again.sh")
        assert all(list(lifetime.carrying(f"{lifetime.MARK}={mark}")) == [restless.pid] for _ in range(100))
    assert restless.wait(10) == -signal.SIGKILL


def test_a_process_without_variables_is_not_waited_for(monkeypatch):
    with subprocess.Popen(["/bin/sh", "-c", "echo; read line"], env={}, stdin=PIPE, stdout=PIPE) as bare:
        bare.stdout.readline()
        waits = []
        monkeypatch.setattr(lifetime.time, "sleep", waits.append)
        assert lifetime._environment(bare.pid) == b""
        assert not waits
