"""Whatever interrupts a sweep, the same command finishes it."""

import os
import random
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nights import kills, results
from sweeps import TINY_BERT, processes_here, shell, start_to_kill, stepbench, table, wait_until, write_config

RUN = [sys.executable, "-m", "stepbench", "run", "sweep.yaml"]
HOLD_THE_JOB = """
import os, signal, sys
if any(word.endswith("/measure.py") for word in sys.orig_argv):
    os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scene", "count"),
    [
        ("search", 12),
        ("rounds", 12),
        ("drift", 6),
        pytest.param("script", 6, marks=pytest.mark.long),
        pytest.param("bisection", 10, marks=pytest.mark.long),
        pytest.param("training", 4, marks=pytest.mark.long),
    ],
)
def test_random_interrupts_leave_the_report_of_an_undisturbed_sweep(scene, count):
    assert kills(scene, count, random.Random(scene)).total() == count


@pytest.mark.slow
def test_a_job_that_was_starting_when_its_sweep_was_killed_measures_nothing():
    Path("sitecustomize.py").write_text(HOLD_THE_JOB)
    experiment = {"workload": "command", "settings": shell("echo ips: 5")}
    write_config({"repeats": 1, "machine_card": False, "experiments": {"e": experiment}})
    sweep = start_to_kill(RUN, "sweep.log", PYTHONPATH=str(Path.cwd()))

    def held():
        with suppress(psutil.Error):
            return [each for each in sweep.children() if each.status() == psutil.STATUS_STOPPED]

    (job,) = wait_until(held)
    sweep.kill()
    sweep.wait()
    job.resume()
    wait_until(lambda: not job.is_running() or job.status() == psutil.STATUS_ZOMBIE)
    assert not results()
    assert "the sweep that started this job has ended" in Path("sweep.log").read_text()


@pytest.mark.slow
def test_a_sweep_whose_reader_has_gone_goes_on_to_its_report():
    script = shell("touch up; while [ ! -e closed ]; do sleep 0.1; done; echo ips: 5", writes=".")
    write_config({"repeats": 2, "experiments": {"e": {"workload": "command", "settings": script}}})
    sweep = subprocess.Popen(RUN, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        wait_until(Path("up").exists)
        sweep.stdout.close()
        Path("closed").touch()
        assert sweep.wait(60) == 0
    finally:
        sweep.kill()
    assert len(results()) == len(table("runs")) == 2


@pytest.mark.slow
def test_truncated_files_are_made_again():
    experiment = {"workload": "bert", "settings": TINY_BERT, "parity": False}
    write_config({"machine_card": False, "repeats": 1, "experiments": {"e": experiment}})
    assert stepbench("run", "sweep.yaml").returncode == 0
    (before,) = table("runs")
    for name in ("tokens.bin", "result.json", "plan-0001.json"):
        path = next(Path("results").rglob(name))
        os.truncate(path, path.stat().st_size // 2)
    done = stepbench("run", "sweep.yaml")
    assert done.returncode == 0, done.stdout
    (after,) = table("runs")
    assert f"{before['path']}/result.json" in done.stdout and "set aside" in done.stdout
    assert Path(before["path"], "result.json.damaged").stat().st_size
    assert after["path"].endswith("attempt-2") and after["final_loss"] == before["final_loss"]


@pytest.mark.parametrize(
    ("limit", "fill", "message"),
    [
        ("size=16m", "cat /dev/zero > filler/zeros", "is full"),
        ("nr_inodes=400", "seq 400 | (cd filler; xargs touch)", "out of inodes"),
    ],
)
@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_spoils_no_run(limit, fill, message):
    private = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", "."], capture_output=True).returncode:
        pytest.skip("this system allows no private mount")
    fill = f"[ {{rate}} = 10 ] || [ -e ../freed ] || {fill}; yes | head -c 9000; echo ips: {{rate}}"
    experiment = {
        "workload": "command",
        "settings": shell(fill, writes="filler"),
        "matrix": {"rate": [10, 20]},
    }
    write_config({"repeats": 2, "experiments": {"e": experiment}})
    run = shlex.join(RUN)
    script = f"""mkdir disk; mount -t tmpfs -o {limit} none disk; cp sweep.yaml disk; cd disk; mkdir filler
        {run} > ../full.log 2>&1 && exit 1
        rm -r filler; touch ../freed; {run} && cp -r results .."""
    done = subprocess.run([*private, "sh", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    said = Path("full.log").read_text()
    assert message in said and "Traceback" not in said, said
    assert [row["status"] for row in table("runs")] == ["ok"] * len(results()) == ["ok"] * 4


@pytest.mark.slow
def test_gigabytes_of_output_fit_in_little_memory():
    script = "head -c 1G /dev/zero | tr '\\0' x; yes $(printf %0999d 0) | head -c 1G; echo; echo ips: 5"
    write_config({"repeats": 1, "experiments": {"e": {"workload": "command", "settings": shell(script)}}})
    sweep = subprocess.Popen(RUN)
    peak_mb = 0
    while sweep.poll() is None:
        for process in processes_here():
            with suppress(psutil.Error):
                peak_mb = max(peak_mb, process.memory_info().rss / 2**20)
        time.sleep(0.1)
    (row,) = table("runs")
    shutil.rmtree("results")
    assert (row["status"], float(row["samples_per_s"])) == ("ok", 5)
    assert peak_mb < 500
