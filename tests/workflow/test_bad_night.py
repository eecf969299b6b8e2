"""Whatever interrupts a sweep, the same command finishes it."""

import json
import os
import random
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from stepbench.store import Store
from sweeps import TINY_BERT, processes_here, shell, stepbench, table, wait_until, write_config

RUN = [sys.executable, "-m", "stepbench", "run", "sweep.yaml"]
SCRIPTS = {
    "workload": "command",
    "settings": shell("setsid sleep 600 & sleep 0.4; echo ips: {rate}"),
    "matrix": {"rate": [10, 20, 30]},
}
TRAINING = {"workload": "bert", "settings": TINY_BERT | {"devices": 2, "device": "cpu"}}


def supervisors(sweep):
    return [child for child in sweep.children() if "/scripts/" in " ".join(child.cmdline())]


def ranks(sweep):
    """With the fork servers that they come from."""
    children = [child for supervisor in supervisors(sweep) for child in supervisor.children(recursive=True)]
    return [child for child in children if "STEPBENCH_RUN" in child.environ() and child.name() != "sleep"]


# Who gets which signal. Ctrl-C reaches the terminal's whole process group.
FAULTS = {
    "ctrl-c": (None, signal.SIGINT),
    "kill all": (None, signal.SIGKILL),
    "term snakemake": (lambda sweep: [sweep], signal.SIGTERM),
    "kill snakemake": (lambda sweep: [sweep], signal.SIGKILL),
    "term supervisor": (supervisors, signal.SIGTERM),
    "kill supervisor": (supervisors, signal.SIGKILL),
    "term rank": (ranks, signal.SIGTERM),
    "kill rank": (ranks, signal.SIGKILL),
}


def strike(sweep, fault, chance):
    """Waits for a victim. False when the sweep ended first."""
    find, number = FAULTS[fault]
    while sweep.poll() is None:
        with suppress(psutil.Error, ProcessLookupError):
            if not find:
                os.killpg(sweep.pid, number)
                return True
            if victims := find(sweep):
                chance.choice(victims).send_signal(number)
                return True
        time.sleep(0.02)
    return False


def results():
    return {path: path.read_bytes() for path in Path("results").rglob("result.json")}


def night(chance, faults, span_s):
    """Interrupts one sweep until it finishes, and gives the faults that struck."""
    struck, finished, patience_s = [], {}, span_s
    while True:
        with Path("sweep.log").open("w") as log:
            sweep = psutil.Popen(RUN, stdout=log, stderr=log, start_new_session=True)
        fault, hits = next(faults), 0
        with suppress(psutil.TimeoutExpired):
            sweep.wait(chance.uniform(0.1, patience_s))
        hits += strike(sweep, fault, chance)
        if hits and fault.endswith("rank"):  # which the sweep survives
            time.sleep(chance.uniform(0, span_s / 2))
            struck.append(fault)
            hits = strike(sweep, fault := "ctrl-c", chance)
        struck += [fault] * hits
        status, said = sweep.wait(120), Path("sweep.log").read_text()
        wait_until(lambda: not processes_here(), 20)

        now = results()
        assert now.items() >= finished.items(), f"{fault} lost a run"
        assert all(json.loads(raw)["status"] == "ok" for raw in now.values()), (fault, said)
        if not hits:
            assert status == 0, said
        if status == 0:
            ended = sorted(path.parts[2] for path in now)
            assert ended == sorted(Store().latest_plan().jobs), (fault, said)
            assert {row["status"] for row in table("runs")} == {"ok"}, (fault, said)
            return struck
        patience_s = span_s if len(now) > len(finished) else 1.3 * patience_s
        finished = now
        if chance.random() < 0.2:
            shutil.rmtree(".snakemake", ignore_errors=True)


@pytest.mark.slow
@pytest.mark.parametrize(("experiment", "count", "span_s"), [(SCRIPTS, 40, 4), (TRAINING, 12, 12)])
def test_random_interrupts_lose_nothing_and_repeat_nothing(experiment, count, span_s, tmp_path, monkeypatch):
    chance, struck = random.Random(count), Counter()
    faults = (fault for _ in range(1000) for fault in chance.sample(sorted(FAULTS), len(FAULTS)))
    while struck.total() < count or set(struck) != set(FAULTS):
        (folder := tmp_path / f"night {len(list(tmp_path.iterdir()))}").mkdir()
        monkeypatch.chdir(folder)
        write_config({"repeats": 2, "machine_card": False, "experiments": {"e": experiment}})
        struck.update(night(chance, faults, span_s))


@pytest.mark.slow
def test_a_sweep_whose_reader_has_gone_goes_on_to_its_report():
    script = shell("touch up; while [ ! -e closed ]; do sleep 0.1; done; echo ips: 5")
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
    experiment = {"workload": "command", "settings": shell(fill), "matrix": {"rate": [10, 20]}}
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
